/* Runs a task graph many times over, on any number of threads and without the GIL.
 *
 * Each task has one counter of the predecessors that it still waits for. A successor with a higher
 * index is in the same pass, and any other is in the next. There is no barrier between passes. One
 * counter is enough, because every edge comes from a conflict over data, which also keeps the
 * predecessor's next execution behind this task.
 *
 * A thread goes on with one of the tasks that it has made ready, and queues the others. With none,
 * it spins briefly and then sleeps. A sleeper is woken only if nobody spins, and wakes the next in
 * turn if it leaves work behind. _native.pyi documents the functions.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#define OWN_CACHE_LINE _Alignas(64)
#define LOAD(place) atomic_load_explicit(&(place), memory_order_relaxed)
#define STORE(place, value) atomic_store_explicit(&(place), (value), memory_order_relaxed)

enum {
    NONE = -1,
    SPIN_NS = 50000,  /* about what it costs to sleep and be woken */
    YIELD_NS = 3000,  /* after this, a spinning thread offers its core to others */
    ROTATE_NS = 200000, /* how long a thread follows one chain while other tasks are queued */
    SMALLEST_QUEUE = 4096,
};

typedef struct {
    int64_t first_call, end_call, first_successor, end_successor, codelet;
    int64_t in_first_pass, in_later_passes; /* how many predecessors it has */
} Task;

typedef struct {
    /* It returns 0, or Numba's status of an exception. If NULL, `index` picks a Python callable. */
    int32_t (*function)(void *arguments, void **exception);
    union {
        void *arguments;
        int64_t index;
    };
} Call;

typedef struct {
    int64_t task, passes_left, status;
    void *exception;
} Failure;

typedef struct {
    OWN_CACHE_LINE _Atomic int64_t waiting_for;
    _Atomic int64_t passes_left;
} Progress;

/* A slot of Dmitry Vyukov's bounded queue. `turn` says which push or pop may use it next. */
typedef struct {
    _Atomic uint64_t turn;
    int64_t task;
} Slot;

typedef struct {
    Task *tasks;
    double *flops;
    Call *calls;
    int64_t *successors;
    Progress *progress;
    Slot *queue;
    int64_t task_count;
    uint64_t queue_mask;
    atomic_bool over;
    atomic_int to_leave;

    OWN_CACHE_LINE _Atomic uint64_t pushed;
    OWN_CACHE_LINE _Atomic uint64_t popped;
    OWN_CACHE_LINE atomic_int spinning;
    OWN_CACHE_LINE atomic_int sleeping;
    _Atomic int64_t unfinished; /* the tasks that have passes left */
    int wakeups;                /* given, and not yet taken; the mutex guards it */
    pthread_mutex_t mutex;
    pthread_cond_t woken;
} Loop;

typedef struct {
    Loop *loop;
    _Atomic int64_t *counters; /* the sleep, then a time and a count for each codelet */
    _Atomic double *flops;
    Failure *failure;
    PyObject *callables;
    PyThreadState *python;
    int64_t may_leave_at;
    int64_t now; /* the latest reading of the clock */
} Thread;

static int64_t read_clock(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* A timer is one word, so that it can be read at any moment. It holds 2 * total while it is stopped,
 * and 2 * (total - start) + 1 while it runs. */
static void start_timer(_Atomic int64_t *timer, int64_t now) {
    STORE(*timer, LOAD(*timer) - 2 * now + 1);
}

static void stop_timer(_Atomic int64_t *timer, int64_t now) {
    STORE(*timer, LOAD(*timer) + 2 * now - 1);
}

static void push(Loop *loop, int64_t task) {
    uint64_t place = atomic_fetch_add(&loop->pushed, 1);
    Slot *slot = &loop->queue[place & loop->queue_mask];
    /* No task is queued twice, so the slot is in use only if a thread lost its core in `pop`. */
    while (atomic_load_explicit(&slot->turn, memory_order_acquire) != place) sched_yield();
    slot->task = task;
    atomic_store_explicit(&slot->turn, place + 1, memory_order_release);
}

static int64_t pop(Loop *loop) {
    for (uint64_t place = LOAD(loop->popped);;) {
        Slot *slot = &loop->queue[place & loop->queue_mask];
        int64_t ahead = atomic_load_explicit(&slot->turn, memory_order_acquire) - (place + 1);
        if (ahead < 0) return NONE;
        if (ahead > 0) {
            place = LOAD(loop->popped);
        } else if (atomic_compare_exchange_weak(&loop->popped, &place, place + 1)) {
            int64_t task = slot->task;
            atomic_store_explicit(&slot->turn, place + loop->queue_mask + 1, memory_order_release);
            return task;
        }
    }
}

static bool has_queued(Loop *loop) { return loop->pushed != loop->popped; }

/* The woken thread counts as spinning from now on, so that no second one is woken meanwhile. */
static void wake_one(Loop *loop) {
    if (!loop->sleeping || loop->spinning) return;
    pthread_mutex_lock(&loop->mutex);
    if (loop->sleeping && !loop->spinning) {
        loop->sleeping--;
        loop->spinning++;
        loop->wakeups++;
        pthread_cond_signal(&loop->woken);
    }
    pthread_mutex_unlock(&loop->mutex);
}

static void wake_all(Loop *loop) {
    pthread_mutex_lock(&loop->mutex);
    pthread_cond_broadcast(&loop->woken);
    pthread_mutex_unlock(&loop->mutex);
}

static void end_replay(Loop *loop) {
    loop->over = true;
    wake_all(loop);
}

static bool must_leave(Thread *thread) {
    Loop *loop = thread->loop;
    if (LOAD(loop->over)) return true;
    int asked = LOAD(loop->to_leave);
    return asked > 0 && thread->now >= thread->may_leave_at &&
           atomic_compare_exchange_strong(&loop->to_leave, &asked, asked - 1);
}

static void sleep_until_needed(Thread *thread) {
    Loop *loop = thread->loop;
    start_timer(thread->counters, thread->now);
    pthread_mutex_lock(&loop->mutex);
    loop->sleeping++;
    loop->spinning--;
    if (!(loop->over || has_queued(loop))) {
        struct timespec until = {thread->may_leave_at / 1000000000,
                                 thread->may_leave_at % 1000000000};
        if (loop->to_leave > 0)
            pthread_cond_timedwait(&loop->woken, &loop->mutex, &until);
        else
            pthread_cond_wait(&loop->woken, &loop->mutex);
    }
    if (loop->wakeups) {
        loop->wakeups--;
    } else {
        loop->sleeping--;
        loop->spinning++;
    }
    pthread_mutex_unlock(&loop->mutex);
    stop_timer(thread->counters, thread->now = read_clock());
}

/* Returns NONE if the thread must leave. */
static int64_t await_task(Thread *thread) {
    Loop *loop = thread->loop;
    int64_t task = NONE, since = thread->now;
    loop->spinning++;
    while (!must_leave(thread) && (task = pop(loop)) == NONE) {
        thread->now = read_clock();
        if (thread->now - since > SPIN_NS) {
            sleep_until_needed(thread);
            since = thread->now;
        } else if (thread->now - since > YIELD_NS) {
            sched_yield();
        }
    }
    loop->spinning--;
    if (has_queued(loop)) wake_one(loop);
    return task;
}

static bool call(Thread *thread, const Call *call) {
    if (call->function) {
        void *exception = NULL;
        int32_t status = call->function(call->arguments, &exception);
        if (status) thread->failure->status = status, thread->failure->exception = exception;
        return !status;
    }
    PyEval_RestoreThread(thread->python);
    PyObject *result = PyObject_CallNoArgs(PyTuple_GET_ITEM(thread->callables, call->index));
    Py_XDECREF(result);
    PyEval_SaveThread();
    return result != NULL;
}

static bool execute(Thread *thread, int64_t index) {
    Loop *loop = thread->loop;
    const Task *task = &loop->tasks[index];
    _Atomic int64_t *timer = &thread->counters[1 + 2 * task->codelet], *count = timer + 1;
    bool succeeded = true;
    if (task->first_call == task->end_call) return true; /* a barrier, which is not counted */
    start_timer(timer, read_clock());
    for (int64_t n = task->first_call; succeeded && n < task->end_call; n++)
        succeeded = call(thread, &loop->calls[n]);
    stop_timer(timer, thread->now = read_clock());
    STORE(*count, LOAD(*count) + 1);
    if (succeeded && loop->flops[index])
        STORE(thread->flops[task->codelet],
              LOAD(thread->flops[task->codelet]) + loop->flops[index]);
    return succeeded;
}

/* Releases a task's successors, and returns one that became ready, or NONE. */
static int64_t release(Loop *loop, int64_t index) {
    const Task *task = &loop->tasks[index];
    int64_t passes_left = LOAD(loop->progress[index].passes_left) - 1, next = NONE;
    bool has_pushed = false;
    STORE(loop->progress[index].passes_left, passes_left);
    for (int64_t n = task->first_successor; n < task->end_successor; n++) {
        int64_t successor = loop->successors[n];
        _Atomic int64_t *waiting_for = &loop->progress[successor].waiting_for;
        if ((successor <= index && !passes_left) || --*waiting_for) continue;
        STORE(*waiting_for, loop->tasks[successor].in_later_passes);
        if (next == NONE) {
            next = successor;
        } else {
            push(loop, successor);
            has_pushed = true;
        }
    }
    if (has_pushed) wake_one(loop);
    if (!passes_left && !--loop->unfinished) end_replay(loop);
    return next;
}

static void serve(Thread *thread) {
    Loop *loop = thread->loop;
    int64_t task = NONE, popped_at = 0;
    while (!must_leave(thread)) {
        if (task != NONE && thread->now - popped_at > ROTATE_NS) {
            popped_at = thread->now;
            if (has_queued(loop)) push(loop, task), task = NONE;
        }
        if (task == NONE) {
            if ((task = pop(loop)) == NONE && (task = await_task(thread)) == NONE) return;
            popped_at = thread->now;
            if (LOAD(loop->sleeping) && has_queued(loop)) wake_one(loop);
        }
        if (!execute(thread, task)) {
            thread->failure->task = task;
            thread->failure->passes_left = LOAD(loop->progress[task].passes_left);
            end_replay(loop);
            return;
        }
        task = release(loop, task);
    }
    if (task != NONE) push(loop, task);
    wake_one(loop);
}

/* The Python module. */

static void free_loop(PyObject *capsule) {
    Loop *loop = PyCapsule_GetPointer(capsule, NULL);
    void *parts[] = {loop->tasks,    loop->flops, loop->calls, loop->successors,
                     loop->progress, loop->queue, loop};
    for (size_t n = 0; n < sizeof parts / sizeof *parts; n++) free(parts[n]);
}

static int to_loop(PyObject *capsule, Loop **loop) {
    return (*loop = PyCapsule_GetPointer(capsule, NULL)) != NULL;
}

static void *take_copy(Py_buffer *buffer) {
    void *copy = malloc(buffer->len + 1);
    if (copy) memcpy(copy, buffer->buf, buffer->len);
    PyBuffer_Release(buffer);
    return copy;
}

static PyObject *create(PyObject *module, PyObject *args) {
    Loop *loop = aligned_alloc(_Alignof(Loop), sizeof(Loop));
    if (!loop) return PyErr_NoMemory();
    memset(loop, 0, sizeof(Loop));
    PyObject *capsule = PyCapsule_New(loop, NULL, free_loop);
    Py_buffer tasks, flops, calls, successors;
    if (!capsule || !PyArg_ParseTuple(args, "y*y*y*y*", &tasks, &flops, &calls, &successors)) {
        Py_XDECREF(capsule);
        return NULL;
    }
    loop->task_count = tasks.len / sizeof(Task);
    loop->tasks = take_copy(&tasks), loop->flops = take_copy(&flops);
    loop->calls = take_copy(&calls), loop->successors = take_copy(&successors);
    int64_t slots = SMALLEST_QUEUE;
    while (slots < 2 * loop->task_count) slots *= 2;
    loop->queue_mask = slots - 1;
    loop->queue = malloc(slots * sizeof(Slot));
    loop->progress = aligned_alloc(_Alignof(Progress), loop->task_count * sizeof(Progress));
    if (!(loop->tasks && loop->flops && loop->calls && loop->successors && loop->queue &&
          loop->progress)) {
        Py_DECREF(capsule);
        return PyErr_NoMemory();
    }
    for (int64_t n = 0; n < slots; n++) STORE(loop->queue[n].turn, n);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&loop->woken, &attributes);
    pthread_mutex_init(&loop->mutex, NULL);
    return capsule;
}

static PyObject *start(PyObject *module, PyObject *args) {
    Loop *loop;
    long long passes;
    if (!PyArg_ParseTuple(args, "O&L", to_loop, &loop, &passes)) return NULL;
    while (pop(loop) != NONE) {} /* what a stopped replay has left */
    loop->over = !passes;
    loop->to_leave = 0;
    loop->unfinished = loop->task_count;
    for (int64_t n = 0; n < loop->task_count; n++) {
        const Task *task = &loop->tasks[n];
        STORE(loop->progress[n].passes_left, passes);
        STORE(loop->progress[n].waiting_for, task->in_first_pass ?: task->in_later_passes);
        if (!task->in_first_pass) push(loop, n);
    }
    Py_RETURN_NONE;
}

static PyObject *run(PyObject *module, PyObject *args) {
    Thread thread;
    Py_buffer counters, flops, failure;
    long long at_least;
    if (!PyArg_ParseTuple(args, "O&w*w*w*O!L", to_loop, &thread.loop, &counters, &flops, &failure,
                          &PyTuple_Type, &thread.callables, &at_least))
        return NULL;
    thread.counters = counters.buf, thread.flops = flops.buf, thread.failure = failure.buf;
    thread.python = PyEval_SaveThread();
    thread.now = read_clock(), thread.may_leave_at = thread.now + at_least;
    serve(&thread);
    PyEval_RestoreThread(thread.python);
    PyBuffer_Release(&counters), PyBuffer_Release(&flops), PyBuffer_Release(&failure);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(thread.loop->over);
}

static PyObject *ask_to_leave(PyObject *module, PyObject *args) {
    Loop *loop;
    int threads, at_most;
    if (!PyArg_ParseTuple(args, "O&ii", to_loop, &loop, &threads, &at_most)) return NULL;
    int room = at_most - loop->to_leave;
    if (room > 0) {
        loop->to_leave += Py_MIN(threads, room);
        wake_all(loop);
    }
    Py_RETURN_NONE;
}

static PyObject *stop(PyObject *module, PyObject *capsule) {
    Loop *loop;
    if (!to_loop(capsule, &loop)) return NULL;
    end_replay(loop);
    Py_RETURN_NONE;
}

static PyObject *passes_left(PyObject *module, PyObject *capsule) {
    Loop *loop;
    if (!to_loop(capsule, &loop)) return NULL;
    return PyLong_FromLongLong(LOAD(loop->progress[loop->task_count - 1].passes_left));
}

static PyMethodDef methods[] = {
    {"create", create, METH_VARARGS},
    {"start", start, METH_VARARGS},
    {"run", run, METH_VARARGS},
    {"ask_to_leave", ask_to_leave, METH_VARARGS},
    {"stop", stop, METH_O},
    {"passes_left", passes_left, METH_O},
    {NULL},
};

static PyModuleDef_Slot slots[] = {
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, 0, methods, slots};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }

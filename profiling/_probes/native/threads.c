/* Finds the interpreter's threads, and works out what each is doing.
 *
 * The kernel says whether a thread is blocked, and in which system call. The address of a futex
 * tells the GIL from other locks. The interpreter says who holds the GIL and whether it is
 * collecting garbage. The main interpreter is static data, so it can be read even while Python
 * shuts down. Thread states are freed at any moment, so they are read with `copy_safely`.
 */
#include "native.h"

#undef _PyGC_FINALIZED /* Python 3.11 defines it twice */
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>

#define MAX_THREADS 32768
#define RELIST_NS 250000000
#define RECENT_NS 50000000 /* A thread that has not run for this long is taken to be still blocked. */
#define MAX_UNSHOWN_WAIT_NS 100000000
#define GIL_RETRY_NS 200000 /* more CPU time than a thread needs to find that the GIL is taken */
#define SLOTS 4096

typedef struct {
    PythonThread python;
    ThreadFiles files;
    StackCache stack;
    StateChange logged; /* its time is 0 until the thread has run Python code */
    int64_t cpu, ran_at;
    int64_t waited, unshown_wait; /* for a core: the kernel's total, and that less the samples' */
    unsigned generation;          /* of the ids, when its stack was read */
    bool is_listed, is_service;
} Thread;

static Thread *threads; /* in order of id */
static size_t thread_count, capacity;

static struct {
    PyThreadState *newest;
    uint64_t newest_id;
    int64_t time;
    bool is_settled, has_exact_clocks;
} listing;

/* Other threads leave notes for the sampler in these, at their id modulo SLOTS. */
static struct {
    _Atomic uint32_t thread; /* 0 once the sampler has taken the name */
    char text[MAX_NAME];     /* the first byte says whether it is one of Stardial's services */
} names[SLOTS];
static struct {
    _Atomic uint32_t thread, helper;
    _Atomic int64_t waits_from;
} cuda_callers[SLOTS];

static PyInterpreterState *interpreter;
static const volatile struct _gil_runtime_state *gil;

void name_thread(uint32_t thread, const char *name, bool is_service) {
    pthread_mutex_lock(&log_lock);
    snprintf(names[thread % SLOTS].text, MAX_NAME, "%d%s", is_service, name);
    names[thread % SLOTS].thread = thread;
    pthread_mutex_unlock(&log_lock);
}

void note_helper(uint32_t thread, uint32_t helper) {
    cuda_callers[thread % SLOTS].helper = helper;
}

void note_gpu_wait(uint32_t thread, int64_t from) {
    cuda_callers[thread % SLOTS].waits_from = from;
    cuda_callers[thread % SLOTS].thread = thread;
}

static bool holds_gil(const PyThreadState *state) {
    const volatile void *holder = &gil->last_holder; /* Its type depends on Python's version. */
    return *(const volatile int *)&gil->locked == 1 &&
           *(const volatile uintptr_t *)holder == (uintptr_t)state;
}

/* Call this with the GIL. Return false if this Python's internals are not as they were compiled. */
bool find_interpreter(void) {
    interpreter = PyInterpreterState_Main();
#if PY_VERSION_HEX >= 0x030C0000
    gil = &interpreter->_gil;
    return interpreter->ceval.gil == gil;
#else
    gil = &_PyRuntime.ceval.gil;
    return holds_gil(PyThreadState_Get());
#endif
}

static int by_id(const void *first, const void *second) {
    uint32_t a = ((const Thread *)first)->python.id, b = ((const Thread *)second)->python.id;
    return (a > b) - (a < b);
}

static Thread *find_thread(uint32_t id) {
    Thread key = {.python.id = id};
    return threads ? bsearch(&key, threads, thread_count, sizeof key, by_id) : NULL;
}

static Thread *add_thread(uint32_t id) {
    if (thread_count == capacity) {
        Thread *more = realloc(threads, (2 * capacity + 16) * sizeof *threads);
        if (!more)
            return NULL;
        threads = more;
        capacity = 2 * capacity + 16;
    }
    size_t place = thread_count++;
    for (; place && threads[place - 1].python.id > id; place--)
        threads[place] = threads[place - 1];
    threads[place] = (Thread){.python.id = id, .files = {.call = -1, .waits = -1}, .waited = -1};
    return &threads[place];
}

/* Walk the interpreter's list, newest first, if a thread has been added since the last walk. */
static void list_threads(int64_t time) {
    PyThreadState copy, *next = *(PyThreadState *volatile *)&interpreter->threads.head;
    uint64_t id = next && copy_safely(&copy, next, sizeof copy) ? copy.id : 0;
    if (listing.is_settled && next == listing.newest && id == listing.newest_id &&
        time - listing.time < RELIST_NS)
        return;
    if (!listing.time) { /* A sandbox's CPU clocks may move only every 10 ms. */
        int64_t before = cpu_time(CLOCK_THREAD_CPUTIME_ID);
        listing.has_exact_clocks = cpu_time(CLOCK_THREAD_CPUTIME_ID) != before;
    }
    listing.newest = next, listing.newest_id = id, listing.time = time, listing.is_settled = true;
    for (size_t n = 0; n < thread_count; n++)
        threads[n].is_listed = false;

    for (int steps = 0; next; next = copy.next) {
        if (++steps > MAX_THREADS || !copy_safely(&copy, next, sizeof copy) ||
            copy.interp != interpreter) { /* The list changed meanwhile. */
            for (size_t n = 0; n < thread_count; n++)
                threads[n].is_listed = true;
            listing.is_settled = false;
            return;
        }
        /* Until a new thread has started, its state has no id, or in 3.11 that of its creator. */
        uint32_t native_id = copy.native_thread_id;
        Thread *thread = find_thread(native_id);
        if (!native_id || (thread && thread->is_listed))
            listing.is_settled = false;
        if (native_id && (thread || (thread = add_thread(native_id)))) {
            thread->python.state = next;
            thread->is_listed = true;
        }
    }
}

static void take_name(Thread *thread) {
    uint32_t id = thread->python.id;
    if (names[id % SLOTS].thread != id)
        return;
    pthread_mutex_lock(&log_lock);
    if (names[id % SLOTS].thread == id) {
        const char *text = names[id % SLOTS].text;
        thread->is_service = text[0] == '1';
        append_entry(&journal_log, NAME_ENTRY, id, text + 1, strlen(text + 1));
        names[id % SLOTS].thread = 0;
    }
    pthread_mutex_unlock(&log_lock);
}

static uint64_t lock_behind(KernelState kernel) {
#if PY_VERSION_HEX >= 0x030D0000
    /* A thread that waits for a PyMutex sleeps on a semaphore on its own stack, just after the
     * mutex's address: see `struct wait_entry` in CPython's parking_lot.c. */
    uint64_t mutex;
    if (kernel.futex - kernel.stack_pointer < 1024 &&
        copy_safely(&mutex, (const char *)kernel.futex - sizeof mutex, sizeof mutex))
        return mutex;
#endif
    return kernel.futex;
}

static bool is_collecting(const Thread *thread, const StateChange *seen) {
    if (!*(const volatile int *)&interpreter->gc.collecting)
        return false;
#ifdef Py_GIL_DISABLED
    /* The collector stops the other threads, which then wait on a field of their own state. */
    static PyThreadState *collector;
    PyThreadState *requester = *(PyThreadState *volatile *)&interpreter->stoptheworld.requester;
    collector = requester ? requester : collector;
    return seen->state == RUNNING ? thread->python.state == collector
                                  : seen->lock == (uintptr_t)&thread->python.state->state;
#else
    return seen->state == RUNNING && seen->holds_gil;
#endif
}

/* Tell whether a thread that is not blocked lacks a core.
 *
 * It has one if its CPU clock is moving. Otherwise the sampler itself may just have taken its core.
 * Such a sample counts as runnable whenever the kernel's total of waits is ahead of the samples'. */
static bool lacks_core(Thread *thread, const Round *round, bool has_run) {
    clockid_t clock = clock_of_thread(thread->python.id);
    int64_t before = cpu_time(clock);
    if (cpu_time(clock) != before)
        return false;
    int64_t waited = time_without_core(thread->python.id, &thread->files);
    if (waited >= 0 && thread->waited >= 0)
        thread->unshown_wait += waited - thread->waited;
    thread->waited = waited;
    if (thread->unshown_wait > MAX_UNSHOWN_WAIT_NS)
        thread->unshown_wait = MAX_UNSHOWN_WAIT_NS;
    if (has_run && thread->unshown_wait < round->elapsed)
        return false;
    thread->unshown_wait -= round->elapsed;
    return true;
}

static bool calls_cuda(const Thread *thread) {
    uint32_t id = thread->python.id;
    return recording && uses_cuda && cuda_callers[id % SLOTS].thread == id;
}

/* PyTorch's backward pass runs on a thread of its own, while the thread that asked for it waits on a
 * lock. That time is work, and unless the helper runs Python code it is not sampled by itself. */
static bool has_running_helper(const Thread *thread) {
    uint32_t id = calls_cuda(thread) ? cuda_callers[thread->python.id % SLOTS].helper : 0;
    const Thread *helper = id ? find_thread(id) : NULL;
    if (!id || (helper && helper->logged.stack))
        return false;
    ThreadFiles files = {.call = -1, .waits = -1};
    int state = kernel_state(id, &files).state;
    close_file(&files.call);
    return state == RUNNING;
}

static void find_state(Thread *thread, const Round *round, int64_t ran, StateChange *seen) {
    KernelState kernel = kernel_state(thread->python.id, &thread->files);
    if (kernel.state == UNKNOWN && cpu_time(clock_of_thread(thread->python.id)) < 0)
        return; /* It has just ended. */
    seen->state = kernel.state;
    seen->holds_gil = holds_gil(thread->python.state);
    seen->lock = 0;
    if (kernel.futex - (uintptr_t)gil < sizeof *gil)
        seen->state = GIL_WAIT;
    else if (kernel.futex)
        seen->lock = lock_behind(kernel);

    if (calls_cuda(thread) && cuda_callers[thread->python.id % SLOTS].waits_from <= (int64_t)now()) {
        seen->state = GPU_WAIT;
        seen->lock = 0;
    } else if (is_collecting(thread, seen)) {
        seen->state = GARBAGE_COLLECTION;
        seen->lock = 0;
    } else if (seen->state == LOCK_WAIT && has_running_helper(thread)) {
        seen->state = RUNNING;
        seen->lock = 0;
    }
    if (kernel.state != RUNNING)
        return;
    bool is_without_core = lacks_core(thread, round, ran || !listing.has_exact_clocks);
    if (seen->state != RUNNING)
        return;
    if (thread->logged.state == GIL_WAIT && ran < GIL_RETRY_NS && !seen->holds_gil &&
        *(const volatile int *)&gil->locked == 1)
        seen->state = GIL_WAIT; /* It wakes every 5 ms to ask for the GIL again. */
    else if (is_without_core)
        seen->state = RUNNABLE;
}

static void log_change(Thread *thread, StateChange change, const Round *round, Log *changes) {
    change.time = round->stands_from;
    change.thread = thread->python.id;
    char *room = extend(changes, sizeof change);
    if (room) {
        memcpy(room, &change, sizeof change);
        thread->logged = change;
    }
}

static void log_end(Thread *thread, const Round *round, Log *changes) {
    if (thread->logged.time && thread->logged.state != ENDED)
        log_change(thread, (StateChange){.state = ENDED}, round, changes);
}

static void sample(Thread *thread, const Round *round, int64_t ran, Log *changes) {
    StateChange seen = thread->logged;
    bool may_have_moved = ran || !listing.has_exact_clocks || !seen.stack;
    if (may_have_moved)
        thread->ran_at = round->time;
    if (round->time - thread->ran_at < RECENT_NS || seen.state == RUNNABLE || round->restates ||
        calls_cuda(thread))
        find_state(thread, round, ran, &seen);
    int64_t time = now();
    if (may_have_moved || thread->generation != id_generation) {
        thread->generation = id_generation;
        seen.stack = sampled_stack(thread->python, &thread->stack);
    }
    if (!seen.stack && !thread->logged.time)
        return;
    if (round->restates || memcmp(&seen, &thread->logged, sizeof seen))
        log_change(thread, seen, round, changes);

    /* What a GPU waited for is worked out from single samples, which need their exact times. */
    if (seen.stack && calls_cuda(thread)) {
        pthread_mutex_lock(&log_lock);
        append_record(SAMPLES, &(Sample){time, thread->python.id, seen.stack}, sizeof(Sample));
        pthread_mutex_unlock(&log_lock);
    }
}

static void close_files(Thread *thread) {
    close_file(&thread->files.call);
    close_file(&thread->files.waits);
}

/* Append a StateChange for each thread that changed. Return the CPU time that the threads used. */
int64_t sample_threads(const Round *round, Log *changes) {
    list_threads(round->time);
    int64_t used = 0;
    size_t kept = 0;
    for (size_t n = 0; n < thread_count; n++) {
        Thread *thread = &threads[n];
        int64_t cpu = thread->is_listed ? cpu_time(clock_of_thread(thread->python.id)) : -1;
        if (cpu < thread->cpu) { /* It has ended, and another thread may have its id by now. */
            if (cpu < 0)
                take_name(thread); /* It may have been given one since its last sample. */
            log_end(thread, round, changes);
            close_files(thread);
            continue;
        }
        take_name(thread);
        if (thread->is_service)
            log_end(thread, round, changes); /* It may have been sampled before it had its name. */
        else
            sample(thread, round, cpu - thread->cpu, changes);
        used += cpu - thread->cpu;
        thread->cpu = cpu;
        threads[kept++] = *thread;
    }
    thread_count = kept;
    return used;
}

void end_threads(const Round *round, Log *changes) {
    for (size_t n = 0; n < thread_count; n++)
        log_end(&threads[n], round, changes);
}

void release_threads(void) {
    for (size_t n = 0; n < thread_count; n++)
        close_files(&threads[n]);
    free(threads);
    forget_threads();
}

void forget_threads(void) {
    threads = NULL;
    thread_count = capacity = 0;
    memset(&listing, 0, sizeof listing);
}

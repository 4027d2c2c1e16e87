/* The Python module `_native`. _native.pyi documents its functions. */
#include "native.h"

#include <fcntl.h>

static PyObject *start(PyObject *module, PyObject *args) {
    if (!PyArg_ParseTuple(args, "kkkkkk", &cupti.register_timestamp_callback,
                          &cupti.register_callbacks, &cupti.enable, &cupti.disable,
                          &cupti.get_next_record, &cupti.get_num_dropped_records))
        return NULL;
    PythonThread caller = {PyThreadState_Get(), this_thread_id()};
    set_launching_thread(caller);
    note_gpu_wait(caller.id, INT64_MAX);
    recording = true;
    Py_RETURN_NONE;
}

/* CUPTI is called without the GIL, which a kernel probe's callback may be waiting for. */
static PyObject *set_enabled(PyObject *module, PyObject *enabled) {
    Py_BEGIN_ALLOW_THREADS
    (enabled == Py_True ? enable_activity : disable_activity)();
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *set_serial(PyObject *module, PyObject *serial) {
    Py_BEGIN_ALLOW_THREADS
    set_kernels_serial(serial == Py_True);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *status(PyObject *module, PyObject *unused) {
    int known = activity_status;
    return known == DISABLED ? Py_NewRef(Py_None) : PyLong_FromLong(known);
}

static PyObject *stop(PyObject *module, PyObject *unused) {
    recording = uses_cuda = false;
    activity_status = DISABLED;
    Py_RETURN_NONE;
}

static PyObject *start_sampling(PyObject *module, PyObject *args) {
    long long period;
    PyObject *journals;
    if (!PyArg_ParseTuple(args, "LO!", &period, &PyTuple_Type, &journals))
        return NULL;
    const char *paths[MAX_JOURNALS];
    Py_ssize_t count = PyTuple_GET_SIZE(journals);
    if (period <= 0 || count > MAX_JOURNALS || sampling)
        return PyErr_Format(PyExc_OSError, "at most %d recordings can sample at once", MAX_JOURNALS);
    for (Py_ssize_t n = 0; n < count; n++)
        if (!(paths[n] = PyBytes_AsString(PyTuple_GET_ITEM(journals, n))))
            return NULL;
    char byte = 0, copy;
    if (!copy_safely(&copy, &byte, 1))
        return PyErr_Format(PyExc_OSError, "this system refuses process_vm_readv (%s)",
                            strerror(errno));
    if (!find_interpreter())
        return PyErr_Format(PyExc_OSError, "Stardial was built for Python %s; install it again",
                            PY_VERSION);
    if ((errno = start_sampler(period, paths, count)))
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

static PyObject *stop_sampling(PyObject *module, PyObject *unused) {
    stop_sampler();
    Py_RETURN_NONE;
}

static PyObject *sampling_error(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(journal_error);
}

static PyObject *set_thread_name(PyObject *module, PyObject *args) {
    unsigned int thread;
    const char *name;
    int is_service;
    if (!PyArg_ParseTuple(args, "Iyp", &thread, &name, &is_service))
        return NULL;
    name_thread(thread, name, is_service);
    Py_RETURN_NONE;
}

/* This keeps the GIL, since getting it back from a busy program would take far longer. */
static PyObject *read_journal(PyObject *module, PyObject *args) {
    const char *path;
    long long position;
    if (!PyArg_ParseTuple(args, "yL", &path, &position))
        return NULL;
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    if (position > 0xFFFF) /* If the file system cannot do this, the journal only takes more room. */
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, position & ~0xFFFF);
    off_t size = lseek(file, 0, SEEK_END) - position;
    PyObject *log = PyBytes_FromStringAndSize(NULL, size > 0 ? size : 0);
    errno = EIO;
    if (log && size > 0 && pread(file, PyBytes_AS_STRING(log), size, position) != size)
        Py_SETREF(log, PyErr_SetFromErrno(PyExc_OSError));
    close(file);
    return log;
}

static PyObject *set_call_flags(PyObject *module, PyObject *args) {
    unsigned int id;
    unsigned char flags;
    if (!PyArg_ParseTuple(args, "Ib", &id, &flags))
        return NULL;
    if (id >= CALLBACK_IDS)
        return PyErr_Format(PyExc_ValueError, "callback id %u is too large", id);
    call_flags[id] = flags;
    Py_RETURN_NONE;
}

static PyObject *set_forwarding(PyObject *module, PyObject *args) {
    unsigned long long callback;
    if (!PyArg_ParseTuple(args, "K", &callback))
        return NULL;
    forward_to = (ApiCallback)(uintptr_t)callback;
    Py_RETURN_NONE;
}

static PyObject *take(PyObject *module, PyObject *args) {
    int forget;
    if (!PyArg_ParseTuple(args, "p", &forget))
        return NULL;
    Log taken[LOG_COUNT];
    pthread_mutex_lock(&log_lock);
    memcpy(taken, logs, sizeof logs);
    memset(logs, 0, sizeof logs);
    unsigned long long dropped = dropped_records, unfinished = unfinished_operations;
    unsigned long long devices = devices_seen;
    long long oldest = oldest_open_buffer();
    dropped_records = unfinished_operations = devices_seen = 0;
    if (forget)
        forget_ids();
    pthread_mutex_unlock(&log_lock);

#define BYTES(log) (taken[log].bytes ? taken[log].bytes : ""), (Py_ssize_t)taken[log].size
    PyObject *result = Py_BuildValue("y#y#y#y#KKKL", BYTES(OPERATIONS), BYTES(CALLS),
                                     BYTES(SAMPLES), BYTES(DEFINITIONS), dropped, unfinished,
                                     devices, oldest);
    for (int log = 0; log < LOG_COUNT; log++)
        free(taken[log].bytes);
    return result;
}

static PyObject *catch_signal(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(catch_sigterm());
}

static PyObject *release_signal(PyObject *module, PyObject *unused) {
    release_sigterm();
    Py_RETURN_NONE;
}

static PyObject *await_signal(PyObject *module, PyObject *args) {
    int milliseconds;
    if (!PyArg_ParseTuple(args, "i", &milliseconds))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    await_sigterm(milliseconds);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static void before_fork(void) {
    pthread_mutex_lock(&log_lock);
}

static void after_fork_in_parent(void) {
    pthread_mutex_unlock(&log_lock);
}

static void after_fork_in_child(void) {
    recording = uses_cuda = false;
    for (int log = 0; log < LOG_COUNT; log++)
        logs[log].size = 0;
    dropped_records = unfinished_operations = devices_seen = 0;
    forget_ids();
    forget_thread_id();
    forget_sampler();
    forget_open_buffers();
    release_sigterm();
    pthread_mutex_unlock(&log_lock);
}

static PyMethodDef methods[] = {
    {"start", start, METH_VARARGS, NULL},
    {"set_serial", set_serial, METH_O, NULL},
    {"set_enabled", set_enabled, METH_O, NULL},
    {"status", status, METH_NOARGS, NULL},
    {"stop", stop, METH_NOARGS, NULL},
    {"start_sampling", start_sampling, METH_VARARGS, NULL},
    {"stop_sampling", stop_sampling, METH_NOARGS, NULL},
    {"sampling_error", sampling_error, METH_NOARGS, NULL},
    {"set_thread_name", set_thread_name, METH_VARARGS, NULL},
    {"read_journal", read_journal, METH_VARARGS, NULL},
    {"set_call_flags", set_call_flags, METH_VARARGS, NULL},
    {"set_forwarding", set_forwarding, METH_VARARGS, NULL},
    {"take", take, METH_VARARGS, NULL},
    {"catch_sigterm", catch_signal, METH_NOARGS, NULL},
    {"release_sigterm", release_signal, METH_NOARGS, NULL},
    {"await_sigterm", await_signal, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1,
                                 .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    forget_thread_id();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    if (PyModule_AddIntConstant(module, "API_CALLBACK", (intptr_t)on_api_call) ||
        PyModule_AddIntMacro(module, CALLBACK_IDS) || PyModule_AddIntMacro(module, LAUNCHES) ||
        PyModule_AddIntMacro(module, COPIES_FROM_SECOND_ARGUMENT) ||
        PyModule_AddIntMacro(module, FORWARDED))
        Py_CLEAR(module);
    return module;
}

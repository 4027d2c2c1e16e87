/* Writes the JSON that a trace stores for every task, several times as fast as Python does.
 *
 * ../json_text.py has the same in Python, and describes it.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#ifndef Py_BEGIN_CRITICAL_SECTION /* Before Python 3.13, the GIL is always there. */
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

enum { INTEGER_ROOM = 24 }; /* a sign, 19 digits and a comma, rounded up */
enum { CHUNK = 4096 };

typedef struct {
    char *bytes;
    Py_ssize_t length, capacity;
} Text;

/* Returns the place for at least `room` more bytes, or NULL with an exception. */
static char *end_of(Text *text, Py_ssize_t room) {
    if (text->length + room > text->capacity) {
        Py_ssize_t capacity = 2 * (text->length + room);
        char *bytes = PyMem_Realloc(text->bytes, capacity);
        if (!bytes) return (char *)PyErr_NoMemory();
        text->bytes = bytes;
        text->capacity = capacity;
    }
    return text->bytes + text->length;
}

/* Writes an integer and a comma, and returns their end. It needs INTEGER_ROOM bytes. */
static char *put_integer(char *out, long long value) {
    static const char pairs[] = "00010203040506070809101112131415161718192021222324"
                                "25262728293031323334353637383940414243444546474849"
                                "50515253545556575859606162636465666768697071727374"
                                "75767778798081828384858687888990919293949596979899";
    unsigned long long rest = value < 0 ? -(unsigned long long)value : (unsigned long long)value;
    if (value < 0) *out++ = '-';
    char *end = out + 1;
    for (unsigned long long power = 10; power <= rest; power *= 10) end++;
    char *place = end;
    for (; rest >= 100; rest /= 100) memcpy(place -= 2, pairs + 2 * (rest % 100), 2);
    if (rest >= 10)
        memcpy(out, pairs + 2 * rest, 2);
    else
        *out = '0' + rest;
    *end = ',';
    return end + 1;
}

static bool is_integer(PyObject *object, long long *value) {
    int overflow = 1;
    if (PyLong_CheckExact(object)) *value = PyLong_AsLongLongAndOverflow(object, &overflow);
    return !overflow;
}

/* Appends a number or a string, and a comma. */
static int append(Text *text, PyObject *item) {
    long long value;
    if (is_integer(item, &value)) {
        char *out = end_of(text, INTEGER_ROOM);
        if (out) text->length = put_integer(out, value) - text->bytes;
        return out ? 0 : -1;
    }
    PyObject *string = PyObject_Str(item);
    if (!string) return -1;
    Py_ssize_t size;
    const char *bytes = PyUnicode_AsUTF8AndSize(string, &size);
    char *out = bytes ? end_of(text, size + 1) : NULL;
    if (out) {
        memcpy(out, bytes, size);
        out[size] = ',';
        text->length += size + 1;
    }
    Py_DECREF(string);
    return out ? 0 : -1;
}

/* Returns as a JSON list a text that has "[", and then each item with a comma. */
static PyObject *finish_list(Text *text) {
    if (text->length == 1) return PyUnicode_FromString("[]");
    text->bytes[text->length - 1] = ']';
    return PyUnicode_DecodeUTF8(text->bytes, text->length, NULL);
}

static PyObject *json_list(PyObject *module, PyObject *values) {
    PyObject *items = PySequence_Tuple(values), *result = NULL; /* Nothing can change a tuple. */
    if (!items) return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(items), done = 0;
    Text text = {0};
    if (end_of(&text, INTEGER_ROOM + 4 * count)) {
        text.bytes[text.length++] = '[';
        while (done < count && append(&text, PyTuple_GET_ITEM(items, done)) == 0) done++;
        if (done == count) result = finish_list(&text);
    }
    PyMem_Free(text.bytes);
    Py_DECREF(items);
    return result;
}

static int compare(const void *a, const void *b) {
    long long first = *(const long long *)a, second = *(const long long *)b;
    return (first > second) - (first < second);
}

static PyObject *json_set(PyObject *module, PyObject *list) {
    PyObject *items = PyList_AsTuple(list), *result = NULL;
    if (!items) return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(items), done = 0;
    /* One block holds the ids, and then their text. */
    long long *ids = PyMem_Malloc(count * (sizeof *ids + INTEGER_ROOM) + 1);
    while (ids && done < count && is_integer(PyTuple_GET_ITEM(items, done), &ids[done])) done++;
    if (!ids) {
        PyErr_NoMemory();
    } else if (done < count) {
        PyErr_SetString(PyExc_TypeError, "an id must be a 64-bit integer");
    } else {
        qsort(ids, count, sizeof *ids, compare);
        char *start = (char *)(ids + count), *out = start;
        *out++ = '[';
        for (Py_ssize_t i = 0; i < count; i++)
            if (i == 0 || ids[i] != ids[i - 1]) out = put_integer(out, ids[i]);
        result = finish_list(&(Text){start, out - start});
    }
    PyMem_Free(ids);
    Py_DECREF(items);
    return result;
}

typedef struct {
    PyObject_HEAD
    PyObject *closed;  /* the list that `take` will return */
    Py_ssize_t count;  /* of the records since the last `take` */
    Text records;      /* of the open chunk: "[", and then each record with a comma */
    PyObject *names;   /* a dict whose keys are the names in those records */
    long long last_name;
} TaskChunks;

enum { ID, NAME, WORKER, SUBMIT, READY, PUSHED, POP, START, END, RELEASED, NUMBERS };

/* Subtracts without undefined behaviour. The loader refuses times that are so far apart. */
static long long minus(long long a, long long b) { return (unsigned long long)a - b; }

static int append_record(Text *text, const long long *n, PyObject *follows, PyObject *optional) {
    char *out = end_of(text, (NUMBERS + 1) * INTEGER_ROOM);
    if (!out) return -1;
    if (!text->length) *out++ = '[';
    *out++ = '[';
    for (int field = ID; field <= SUBMIT; field++) out = put_integer(out, n[field]);
    out = put_integer(out, minus(n[READY], n[SUBMIT]));
    out = put_integer(out, minus(n[PUSHED], n[READY]));
    out = put_integer(out, minus(n[START], n[READY]));
    out = put_integer(out, minus(n[START], Py_MAX(n[POP], n[PUSHED])));
    out = put_integer(out, minus(n[END], n[START]));
    out = put_integer(out, minus(n[RELEASED], n[END]));
    text->length = out - text->bytes;
    if (append(text, follows) < 0) return -1;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(optional); i++)
        if (append(text, PyTuple_GET_ITEM(optional, i)) < 0) return -1;
    if (!(out = end_of(text, 1))) return -1;
    memcpy(out - 1, "],", 2);
    text->length++;
    return 0;
}

/* Moves the open chunk to `closed`. It creates no container, because that could start the garbage
 * collector, whose finalisers would let another thread in. */
static int close_chunk(TaskChunks *self) {
    if (!self->records.length) return 0;
    Text names = {0};
    int status = end_of(&names, 1) ? 0 : -1;
    if (status == 0) names.bytes[names.length++] = '[';
    PyObject *name;
    for (Py_ssize_t place = 0; status == 0 && PyDict_Next(self->names, &place, &name, NULL);)
        status = append(&names, name);
    Text *columns[] = {&names, &self->records};
    for (int i = 0; status == 0 && i < 2; i++) {
        PyObject *column = finish_list(columns[i]);
        status = column ? PyList_Append(self->closed, column) : -1;
        Py_XDECREF(column);
    }
    PyMem_Free(names.bytes);
    PyDict_Clear(self->names);
    self->records.length = 0;
    return status;
}

static PyObject *add(PyObject *object, PyObject *const *args, Py_ssize_t count) {
    TaskChunks *self = (TaskChunks *)object;
    if (count != 2 + NUMBERS || !PyTuple_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "add takes a value, a tuple and %d numbers", NUMBERS);
    long long numbers[NUMBERS];
    for (int i = 0; i < NUMBERS; i++)
        if (!is_integer(args[2 + i], &numbers[i])) Py_RETURN_FALSE;
    int status;
    Py_BEGIN_CRITICAL_SECTION(object);
    Py_ssize_t length = self->records.length;
    bool is_known = length && numbers[NAME] == self->last_name;
    status = is_known ? 0 : PyDict_SetItem(self->names, args[2 + NAME], Py_None);
    if (status == 0) self->last_name = numbers[NAME];
    if (status == 0) status = append_record(&self->records, numbers, args[0], args[1]);
    if (status < 0)
        self->records.length = length;
    else if (++self->count % CHUNK == 0)
        status = close_chunk(self);
    Py_END_CRITICAL_SECTION();
    return status < 0 ? NULL : Py_NewRef(Py_True);
}

static PyObject *take(PyObject *object, PyObject *unused) {
    TaskChunks *self = (TaskChunks *)object;
    PyObject *taken = NULL, *empty = PyList_New(0);
    if (!empty) return NULL;
    Py_BEGIN_CRITICAL_SECTION(object);
    if (close_chunk(self) == 0) {
        taken = self->closed;
        self->closed = Py_NewRef(empty);
        self->count = 0;
    }
    Py_END_CRITICAL_SECTION();
    Py_DECREF(empty);
    return taken;
}

static Py_ssize_t length(PyObject *object) {
    Py_ssize_t count;
    Py_BEGIN_CRITICAL_SECTION(object);
    count = ((TaskChunks *)object)->count;
    Py_END_CRITICAL_SECTION();
    return count;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    TaskChunks *self = (TaskChunks *)type->tp_alloc(type, 0);
    if (self && !((self->closed = PyList_New(0)) && (self->names = PyDict_New()))) Py_CLEAR(self);
    return (PyObject *)self;
}

static void destroy(PyObject *object) {
    TaskChunks *self = (TaskChunks *)object;
    PyTypeObject *type = Py_TYPE(object);
    Py_XDECREF(self->closed);
    Py_XDECREF(self->names);
    PyMem_Free(self->records.bytes);
    type->tp_free(object);
    Py_DECREF(type);
}

static PyMethodDef chunks_methods[] = {
    {"add", (PyCFunction)(void (*)(void))add, METH_FASTCALL},
    {"take", take, METH_NOARGS},
    {NULL},
};

static PyType_Slot chunks_slots[] = {
    {Py_tp_new, create},
    {Py_tp_dealloc, destroy},
    {Py_tp_methods, chunks_methods},
    {Py_sq_length, length},
    {0},
};

static PyType_Spec chunks_type = {
    "stardial.profiling._format._native.TaskChunks", sizeof(TaskChunks), 0, Py_TPFLAGS_DEFAULT,
    chunks_slots,
};

static int add_type(PyObject *module) {
    PyObject *type = PyType_FromSpec(&chunks_type);
    int status = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return status;
}

static PyMethodDef methods[] = {
    {"json_list", json_list, METH_O},
    {"json_set", json_set, METH_O},
    {NULL},
};

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, add_type},
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, 0, methods, slots};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }

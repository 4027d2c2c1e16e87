/* The native parts of the activity probe and of the sampler, which share their ids of stacks.
 *
 * CUPTI calls this code from inside the program's CUDA calls and from its own thread. Nothing here
 * ever takes the GIL: a thread that holds the GIL may be waiting inside CUDA for the caller.
 * Records are appended to logs in memory, which the probe's Python half takes four times a second.
 */
#ifndef STARDIAL_NATIVE_H
#define STARDIAL_NATIVE_H

#define PY_SSIZE_T_CLEAN
#define Py_BUILD_CORE_MODULE /* stacks.c reads the interpreter's frames */
#include <Python.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* These records are stored as they are. activity.py and threads.py in _format describe them. */

typedef struct {
    int64_t start, end, nbytes;
    uint32_t correlation, name, stream, grid_x;
    uint16_t grid_y, grid_z, block_x, block_y, block_z, device;
    uint8_t kind, host_memory, unused[2];
} Operation;

typedef struct {
    int64_t start, end;
    uint32_t correlation, thread, stack, fingerprint;
    uint16_t function;
    uint8_t kind, unused[5];
} Call;

typedef struct {
    int64_t time;
    uint32_t thread, stack;
} Sample;

typedef struct {
    int64_t time;
    uint64_t lock;
    uint32_t thread, stack, process;
    uint8_t state, holds_gil, unused[2];
} StateChange;

enum { RUNNING, RUNNABLE, GIL_WAIT, LOCK_WAIT, IO_WAIT, GPU_WAIT, SLEEPING, GARBAGE_COLLECTION,
       UNKNOWN, ENDED };

typedef struct {
    int64_t time, resident, peak, library_cpu;
    uint32_t process, python_cpu_ms;
} Usage;

/* Records refer to texts, frames and stacks by id. A definition gives an id its meaning. */
enum { DEFINES_SYMBOL, DEFINES_TEXT, DEFINES_FRAME, DEFINES_STACK };

/* A journal has definitions too, and these entries. sampler/journal.py describes them. */
enum { NAME_ENTRY = DEFINES_STACK + 1, ROUND_ENTRY };

/* logs.c. Hold `log_lock` while using the ids or any of the logs here. */

enum { OPERATIONS, CALLS, SAMPLES, DEFINITIONS, LOG_COUNT };

typedef struct {
    char *bytes;
    size_t size, capacity;
} Log;

extern pthread_mutex_t log_lock;
extern Log logs[LOG_COUNT], journal_log;
extern uint64_t dropped_records;
extern atomic_bool recording;
extern atomic_bool uses_cuda; /* Until it does, the sampler's stacks go only to the journals. */
extern atomic_uint id_generation; /* how often the ids have been forgotten */

char *extend(Log *log, size_t size);
bool append_entry(Log *log, uint32_t what, uint32_t id, const void *payload, size_t size);
void append_record(int log, const void *record, size_t size);
uint32_t find_id(uint64_t hash);
uint32_t define_id(uint64_t hash, uint32_t what, const void *payload, size_t size);
uint32_t intern(uint32_t what, const void *payload, size_t size);
void forget_ids(void);
uint64_t now(void);
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size);

static inline uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 29;
}

/* stacks.c */

typedef struct {
    PyThreadState *state;
    uint32_t id; /* the kernel's id of the thread */
} PythonThread;

typedef struct { /* a thread's last stack, and a hash of the addresses in it */
    uint64_t addresses;
    uint32_t id;
} StackCache;

uint32_t this_thread_id(void);
void forget_thread_id(void);
bool copy_safely(void *to, const void *from, size_t size);
bool is_started_by_python(PyThreadState *own);
uint32_t own_stack(PyThreadState *own, uint32_t parent);
uint32_t stack_of(PythonThread thread);
uint32_t sampled_stack(PythonThread thread, StackCache *cache);

/* procfs.c */

typedef struct {
    int call, waits;
    bool hides_calls, hides_waits;
} ThreadFiles;

typedef struct {
    int state;
    uint64_t futex, stack_pointer;
} KernelState;

extern bool has_own_descriptors;

void take_own_descriptors(void);
void close_file(int *file);
bool read_proc(int *file, uint32_t thread, const char *name, char *text, size_t size);
int64_t cpu_time(clockid_t clock);
clockid_t clock_of_thread(uint32_t thread);
KernelState kernel_state(uint32_t thread, ThreadFiles *files);
int64_t time_without_core(uint32_t thread, ThreadFiles *files);

/* threads.c */

enum { MAX_NAME = 124 };

typedef struct { /* one look at every thread */
    int64_t time, stands_from, elapsed;
    bool restates; /* whether threads that have not changed are logged too */
} Round;

bool find_interpreter(void);
void name_thread(uint32_t thread, const char *name, bool is_service);
void note_helper(uint32_t thread, uint32_t helper); /* a library's thread that calls CUDA for it */
void note_gpu_wait(uint32_t thread, int64_t from); /* INT64_MAX if it is not waiting */
int64_t sample_threads(const Round *round, Log *changes);
void end_threads(const Round *round, Log *changes);
void release_threads(void);
void forget_threads(void);

/* sampler.c */

enum { MAX_JOURNALS = 16 };

extern atomic_bool sampling;
extern atomic_int journal_error;

int start_sampler(int64_t period, const char **paths, int count);
void stop_sampler(void);
void forget_sampler(void);

/* sigterm.c */

bool catch_sigterm(void);
void release_sigterm(void);
void await_sigterm(int milliseconds);

/* calls.c */

enum { CALLBACK_IDS = 2048 };

/* The low bits of `call_flags` are the kind of call that is stored, plus one. */
enum { KIND_BITS = 15, LAUNCHES = 16, COPIES_FROM_SECOND_ARGUMENT = 32, FORWARDED = 64 };

typedef void (*ApiCallback)(void *user_data, uint32_t domain, uint32_t id, const void *data);

extern _Atomic uint8_t call_flags[CALLBACK_IDS];
extern _Atomic ApiCallback forward_to;

void on_api_call(void *user_data, uint32_t domain, uint32_t id, const void *data);
void set_launching_thread(PythonThread thread);

/* buffers.c */

typedef struct { /* cuptiActivityRegisterTimestampCallback, and so on */
    int (*register_timestamp_callback)(uint64_t (*callback)(void));
    int (*register_callbacks)(void *requested, void *completed);
    int (*enable)(int kind);
    int (*disable)(int kind);
    int (*get_next_record)(uint8_t *buffer, size_t size, uint8_t **record);
    int (*get_num_dropped_records)(void *context, uint32_t stream, size_t *dropped);
} Cupti;

enum { DISABLED = -1 };

extern Cupti cupti;
extern atomic_int activity_status; /* DISABLED, or the status that CUPTI gave when enabled */
extern uint64_t devices_seen, unfinished_operations;

void enable_activity(void);
void disable_activity(void);
void set_kernels_serial(bool serial);
int64_t oldest_open_buffer(void);
void forget_open_buffers(void);

#pragma GCC visibility pop
#endif

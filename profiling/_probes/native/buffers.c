/* Gives CUPTI buffers for its activity records, and turns the records into operations.
 *
 * From CUPTI 12.0 on, these records have only gained fields at their ends. So the leading fields
 * declared here serve every version, and no CUDA header is needed to build this file.
 */
#include "native.h"

#define BUFFER_BYTES (256 << 10)

enum { COPY_RECORD = 1, MEMSET_RECORD = 2, KERNEL_RECORD = 10, PEER_COPY_RECORD = 22 };
enum { SERIAL_KERNEL_RECORD = 3 }; /* the same record, of a kernel that CUPTI makes run alone */
enum { KERNEL, MEMSET, UPLOAD, DOWNLOAD, DEVICE_COPY, PEER_COPY };
enum { NOT_HOST_MEMORY, PAGEABLE, PINNED }; /* CUPTI numbers the last two in the same way */

typedef struct {
    uint32_t kind, unused[3];
    uint64_t start, end, completed;
    uint32_t device, context, stream, grid[3], block[3], memory[4], correlation;
    int64_t grid_id;
    const char *name;
} KernelRecord;

typedef struct { /* a memset has the same layout, but for its second word */
    uint32_t kind;
    uint8_t direction, source_memory, destination_memory, flags;
    uint64_t nbytes, start, end;
    uint32_t device, context, stream, correlation, peer_fields[3], peer_correlation;
} CopyRecord;

/* Each buffer is preceded by its place in the list of those that CUPTI still has. */
typedef struct Buffer {
    struct Buffer *next;
    int64_t requested;
    uint8_t records[];
} Buffer;

static int record_kinds[] = {KERNEL_RECORD, COPY_RECORD, MEMSET_RECORD, PEER_COPY_RECORD, 0};
static bool kinds_enabled;
static pthread_mutex_t kinds_lock = PTHREAD_MUTEX_INITIALIZER; /* guards the two above */

Cupti cupti;
atomic_int activity_status = DISABLED;
uint64_t devices_seen, unfinished_operations;
static Buffer *open_buffers;

static void on_buffer_requested(uint8_t **records, size_t *size, size_t *max_records) {
    Buffer *buffer = malloc(sizeof *buffer + BUFFER_BYTES);
    *records = buffer ? buffer->records : NULL;
    *size = buffer ? BUFFER_BYTES : 0;
    *max_records = 0;
    if (buffer) {
        pthread_mutex_lock(&log_lock);
        *buffer = (Buffer){open_buffers, now()};
        open_buffers = buffer;
        pthread_mutex_unlock(&log_lock);
    }
}

static Operation from_kernel(const KernelRecord *kernel) {
    const char *name = kernel->name ? kernel->name : "";
    return (Operation){
        .start = kernel->start, .end = kernel->end, .correlation = kernel->correlation,
        .name = intern(DEFINES_SYMBOL, name, strlen(name)), .stream = kernel->stream,
        .grid_x = kernel->grid[0], .grid_y = kernel->grid[1], .grid_z = kernel->grid[2],
        .block_x = kernel->block[0], .block_y = kernel->block[1], .block_z = kernel->block[2],
        .device = kernel->device, .kind = KERNEL,
    };
}

static Operation from_copy(const CopyRecord *copy) {
    Operation operation = {
        .start = copy->start, .end = copy->end, .nbytes = copy->nbytes, .stream = copy->stream,
        .correlation = copy->correlation, .device = copy->device, .kind = DEVICE_COPY,
    };
    uint8_t host_memory = NOT_HOST_MEMORY;
    if (copy->kind == MEMSET_RECORD) {
        operation.kind = MEMSET;
    } else if (copy->kind == PEER_COPY_RECORD) {
        operation.kind = PEER_COPY;
        operation.correlation = copy->peer_correlation;
    } else if (copy->direction == 1 || copy->direction == 3) { /* to memory, or to a CUDA array */
        operation.kind = UPLOAD;
        host_memory = copy->source_memory;
    } else if (copy->direction == 2 || copy->direction == 4) {
        operation.kind = DOWNLOAD;
        host_memory = copy->destination_memory;
    }
    operation.host_memory = host_memory <= PINNED ? host_memory : NOT_HOST_MEMORY;
    return operation;
}

static void keep(const uint8_t *record) {
    const KernelRecord *kernel = (const KernelRecord *)record;
    Operation operation;
    if (kernel->kind == KERNEL_RECORD || kernel->kind == SERIAL_KERNEL_RECORD) {
        if (kernel->name && !strncmp(kernel->name, "stardial_", 9))
            return; /* a probe's own kernel */
        operation = from_kernel(kernel);
    } else if (kernel->kind == COPY_RECORD || kernel->kind == MEMSET_RECORD ||
               kernel->kind == PEER_COPY_RECORD) {
        operation = from_copy((const CopyRecord *)record);
    } else {
        return;
    }
    if (operation.start <= 0 || operation.end < operation.start) {
        unfinished_operations++;
        return;
    }
    if (operation.end > (int64_t)now() + 1000000000) { /* another tool has changed CUPTI's clock */
        dropped_records++;
        return;
    }
    devices_seen |= (uint64_t)1 << operation.device % 64;
    append_record(OPERATIONS, &operation, sizeof operation);
}

static void on_buffer_completed(void *context, uint32_t stream, uint8_t *records, size_t size,
                                size_t used) {
    (void)size;
    /* CUPTI is never called with `log_lock` held, since it calls in here with its own locks. */
    uint8_t *record = NULL;
    while (recording && used && !cupti.get_next_record(records, used, &record)) {
        pthread_mutex_lock(&log_lock);
        keep(record);
        pthread_mutex_unlock(&log_lock);
    }
    size_t dropped = 0;
    cupti.get_num_dropped_records(context, stream, &dropped);

    pthread_mutex_lock(&log_lock);
    dropped_records += dropped;
    Buffer **link = &open_buffers;
    while (*link && (*link)->records != records)
        link = &(*link)->next;
    Buffer *buffer = *link; /* NULL if another profiler allocated it */
    if (buffer)
        *link = buffer->next;
    pthread_mutex_unlock(&log_lock);
    free(buffer);
}

/* Enabling starts a thread in CUPTI, which a forked child would lack and then wait for. So it is
 * put off until the program starts CUDA, after which no forked child can use a GPU anyway. */
void enable_activity(void) {
    pthread_mutex_lock(&log_lock);
    if (!uses_cuda)
        forget_ids(); /* so that those which are still in use get defined for the activity too */
    uses_cuda = true;
    pthread_mutex_unlock(&log_lock);

    int expected = DISABLED;
    if (!atomic_compare_exchange_strong(&activity_status, &expected, 0))
        return;
    pthread_mutex_lock(&kinds_lock);
    int status = cupti.register_timestamp_callback(now);
    if (!status)
        status = cupti.register_callbacks(on_buffer_requested, on_buffer_completed);
    for (const int *kind = record_kinds; *kind && !status; kind++)
        status = cupti.enable(*kind);
    activity_status = status;
    kinds_enabled = true;
    pthread_mutex_unlock(&kinds_lock);
}

void disable_activity(void) {
    pthread_mutex_lock(&kinds_lock);
    for (const int *kind = record_kinds; *kind && activity_status != DISABLED; kind++)
        cupti.disable(*kind);
    kinds_enabled = false;
    pthread_mutex_unlock(&kinds_lock);
}

/* Choose the kind of kernel record, and switch to it now if records are enabled. */
void set_kernels_serial(bool serial) {
    int wanted = serial ? SERIAL_KERNEL_RECORD : KERNEL_RECORD;
    pthread_mutex_lock(&kinds_lock);
    if (kinds_enabled && activity_status == 0 && record_kinds[0] != wanted) {
        int status = cupti.disable(record_kinds[0]);
        if (status || (status = cupti.enable(wanted)))
            activity_status = status;
    }
    record_kinds[0] = wanted;
    pthread_mutex_unlock(&kinds_lock);
}

/* Return when the oldest buffer that CUPTI still has was requested, or INT64_MAX. */
int64_t oldest_open_buffer(void) {
    int64_t oldest = INT64_MAX;
    for (Buffer *buffer = open_buffers; buffer; buffer = buffer->next)
        oldest = buffer->requested < oldest ? buffer->requested : oldest;
    return oldest;
}

void forget_open_buffers(void) {
    open_buffers = NULL;
}

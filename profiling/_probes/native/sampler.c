/* The sampler's thread. It is native, so it keeps its pace while another thread holds the GIL.
 *
 * After each round it appends what changed to the journals: files that the recording process reads
 * (see sampler/journal.py). So a process that is killed, or that ends with os._exit, loses only the
 * time since its last round, and a child process needs no Python code to be recorded.
 */
#include "native.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_SHARE_OF_A_CORE 10 /* Rounds are spaced out so as to take at most a tenth. */
#define RESTATE_NS 10000000000 /* how often every thread is logged, whether or not it changed */
#define CHECK_NS 100000000     /* how often the peak and the journals' existence are looked at */
#define NOTABLE_BYTES (256 << 10)
#define NOTABLE_CPU_NS 2000000
#define NOTABLE_PYTHON_CPU_MS 10

static struct {
    char *path;
    int file;
    bool is_gone;
} journals[MAX_JOURNALS];
static int journal_count;

static pthread_t sampler;
static bool started;
static int64_t period, began;
static int64_t library_cpu, sampled_cpu; /* They go on counting when the sampler is started again. */
static pthread_mutex_t pause_lock;
static pthread_cond_t pause_ended;
static bool stopping; /* under `pause_lock` */

atomic_bool sampling;
atomic_int journal_error;

/* Return whether any journal is still wanted. Its reader deletes it when the recording ends. */
static bool write_journals(bool check) {
    pthread_mutex_lock(&log_lock);
    Log taken = journal_log;
    journal_log = (Log){0};
    pthread_mutex_unlock(&log_lock);

    bool wanted = false;
    for (int n = 0; n < journal_count; n++) {
        if (journals[n].is_gone)
            continue;
        int *file = &journals[n].file;
        if (*file < 0)
            *file = open(journals[n].path, O_WRONLY | O_APPEND | O_CLOEXEC);
        struct stat status;
        if (*file >= 0)
            errno = ENOSPC; /* the cause of a short write */
        if (*file < 0 || write(*file, taken.bytes, taken.size) != (ssize_t)taken.size) {
            journal_error = errno;
            journals[n].is_gone = true;
        } else if (check && !fstat(*file, &status) && !status.st_nlink) {
            journals[n].is_gone = true;
        }
        wanted |= !journals[n].is_gone;
        if (journals[n].is_gone || !has_own_descriptors)
            close_file(file);
    }
    free(taken.bytes);
    return wanted;
}

static int64_t resident_bytes(int *file) {
    char text[128];
    long long pages = 0;
    if (read_proc(file, 0, "statm", text, sizeof text))
        sscanf(text, "%*d %lld", &pages);
    return pages * getpagesize();
}

/* The kernel has two high-water marks. Some sandboxes lack the first, and the second may be that
 * of the program that started this one. Either is of use only once it has risen. */
static void read_peaks(int64_t peaks[2]) {
    char text[4096], *line;
    int file = -1;
    bool found = read_proc(&file, 0, "status", text, sizeof text) && (line = strstr(text, "VmHWM:"));
    close_file(&file);
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    peaks[0] = found ? atoll(line + 6) << 10 : 0;
    peaks[1] = (int64_t)usage.ru_maxrss << 10;
}

/* Ask for the shortest time slice, so that a busy core runs the sampler when it is due. Otherwise it
 * would tend to run just when a thread has blocked. Linux before 6.12 ignores this. A timer with
 * slack would also tend to fire together with the one that ends a thread's sleep. */
static void ask_for_prompt_wakeups(void) {
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes;
    prctl(PR_SET_TIMERSLACK, 1);
    if (!syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) && !attributes.policy) {
        attributes.runtime = 100000;
        syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}

/* Return false if the sampler has been told to stop. */
static bool pause_for(int64_t nanoseconds) {
    int64_t end = now() + nanoseconds;
    struct timespec until = {end / 1000000000, end % 1000000000};
    pthread_mutex_lock(&pause_lock);
    while (!stopping && !pthread_cond_timedwait(&pause_ended, &pause_lock, &until))
        ;
    bool keeps_running = !stopping;
    pthread_mutex_unlock(&pause_lock);
    return keeps_running;
}

static void *run(void *unused) {
    pthread_setname_np(pthread_self(), "stardial");
    take_own_descriptors();
    ask_for_prompt_wakeups();
    int statm = -1;
    int64_t first_peaks[2], peaks[2], own_cpu = 0, cost = 0, python_cpu = 0, first_cpu = 0;
    int64_t previous = began, restated = 0, checked = 0;
    read_peaks(first_peaks);
    Usage usage = {0}, logged = {0};
    Log changes = {0};

    /* Each pause is between 0.5 and 1.5 periods, so that samples cannot fall in step with a loop. */
    uint64_t random = began;
    for (bool last = false, first = true; !last; first = false, random = mix(random, 1)) {
        int64_t least = cost * (MAX_SHARE_OF_A_CORE - 1), mean = period > least ? period : least;
        last = !pause_for(mean / 2 + random % mean);
        int64_t time = now();
        bool restates = time - restated >= RESTATE_NS, checks = time - checked >= CHECK_NS;
        restated = restates ? time : restated;
        checked = checks ? time : checked;

        /* A sample stands for the time that is nearer to it than to another. */
        Round round = {time, first ? began : (previous + time) / 2, time - previous, restates};
        changes.size = 0;
        extend(&changes, sizeof usage);
        int64_t used = sample_threads(&round, &changes);
        python_cpu += used;
        sampled_cpu += first ? 0 : used; /* The first round finds all that was used before it. */
        if (last)
            end_threads(&(Round){.stands_from = time}, &changes);
        previous = time;

        int64_t resident = resident_bytes(&statm), spent = cpu_time(CLOCK_THREAD_CPUTIME_ID);
        if (checks || last || resident < usage.resident - NOTABLE_BYTES) {
            read_peaks(peaks);
            int which = peaks[0] ? 0 : 1;
            usage.peak = peaks[which] > first_peaks[which] ? peaks[which] : 0;
        }
        int64_t others = cpu_time(CLOCK_PROCESS_CPUTIME_ID) - python_cpu - spent;
        first_cpu = first ? others - library_cpu : first_cpu;
        library_cpu = others - first_cpu;
        usage = (Usage){time, resident, usage.peak, library_cpu, 0, sampled_cpu / 1000000};
        bool notable = restates || last || usage.peak != logged.peak ||
                       llabs(usage.resident - logged.resident) >= NOTABLE_BYTES ||
                       usage.library_cpu - logged.library_cpu >= NOTABLE_CPU_NS ||
                       usage.python_cpu_ms - logged.python_cpu_ms >= NOTABLE_PYTHON_CPU_MS;
        logged = notable ? usage : logged;
        /* The cost of a round is smoothed, because a sandbox's CPU clock moves in big steps. */
        cost += (spent - own_cpu - cost) / 32;
        own_cpu = spent;

        if (changes.size) {
            memcpy(changes.bytes, &usage, sizeof usage);
            pthread_mutex_lock(&log_lock);
            append_entry(&journal_log, ROUND_ENTRY, notable, changes.bytes, changes.size);
            pthread_mutex_unlock(&log_lock);
        }
        last |= !write_journals(checks);
    }
    sampling = false;
    free(changes.bytes);
    release_threads();
    close_file(&statm);
    for (int n = 0; n < journal_count; n++)
        close_file(&journals[n].file);
    return unused;
}

/* Return an errno, or 0. The sampler must not be running. */
int start_sampler(int64_t nanoseconds, const char **paths, int count) {
    for (int n = 0; n < count; n++) {
        free(journals[n].path);
        if (!(journals[n].path = strdup(paths[n])))
            return ENOMEM;
        journals[n].file = -1;
        journals[n].is_gone = false;
    }
    journal_count = count;
    period = nanoseconds;
    stopping = false;
    journal_error = 0;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&pause_ended, &monotonic);
    pthread_mutex_init(&pause_lock, NULL);

    pthread_mutex_lock(&log_lock);
    forget_ids(); /* A new journal has not seen the earlier definitions. */
    journal_log.size = 0;
    sampling = true;
    pthread_mutex_unlock(&log_lock);

    began = now();
    sigset_t all, before; /* the program's signals are not for this thread */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&sampler, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    sampling = started = !error;
    return error;
}

/* The sampler takes a last round before it ends. */
void stop_sampler(void) {
    if (!started)
        return;
    pthread_mutex_lock(&pause_lock);
    stopping = true;
    pthread_cond_signal(&pause_ended);
    pthread_mutex_unlock(&pause_lock);
    pthread_join(sampler, NULL);
    started = false;
}

/* A forked child has neither the sampler nor the sampled threads. */
void forget_sampler(void) {
    sampling = started = false;
    library_cpu = sampled_cpu = journal_error = 0;
    forget_threads();
}

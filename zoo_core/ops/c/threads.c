// A pool of threads, and scratch memory.
//
// MindSpore runs one kernel at a time and its own threads yield while they wait. So do these, and they soon sleep.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "kernel.h"

#define PATIENCE_SECONDS 1e-3
#define SPINS 200

static pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER, sleeping = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_came = PTHREAD_COND_INITIALIZER;
static int threads = 1;
static atomic_long unclaimed, unfinished, sleepers;
static atomic_int callers_core;
static _Thread_local atomic_int *failure;  // of the call that this thread works for
static struct {
    long count;
    void (*task)(const void *, long);
    const void *context;
    atomic_int *failure;
} job;

// MindSpore's threads flush subnormal floats to zero, and all threads must round alike.
#if defined(__x86_64__)
#define FLUSH_SUBNORMALS 0x8040
static uint64_t float_mode(void) { return _mm_getcsr(); }
static void set_float_mode(uint64_t mode) { _mm_setcsr(mode); }
static void pause_briefly(void) { _mm_pause(); }
#else
#define FLUSH_SUBNORMALS (1 << 24)
static uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
static void pause_briefly(void) { __asm__ volatile("isb"); }  // most cores do not wait on `yield`
#endif

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static bool has_work(void) { return unclaimed > 0; }
static bool is_done(void) { return !unfinished; }

// A token's products take microseconds each, and so does a call to the system. So a thread first waits without one.
static bool comes_soon(bool (*condition)(void)) {
    for (int tries = 0; !condition(); tries++) {
        if (tries == SPINS) return false;
        pause_briefly();
    }
    return true;
}

static void take_tasks(void) {
    for (long left = unclaimed; left > 0; left = unclaimed)
        if (atomic_compare_exchange_weak(&unclaimed, &left, left - 1)) {
            failure = job.failure;
            job.task(job.context, job.count - left);
            unfinished--;
        }
}

// To the scheduler a thread that yields looks busy, so it may leave one alone on a core and put two of ours on another.
static void leave_callers_core(void) {
    cpu_set_t allowed, others;
    if (sched_getcpu() != callers_core || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(callers_core, &others);
    if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *work(void *unused) {
    pthread_setname_np(pthread_self(), "zoo-kernels");
    set_float_mode(float_mode() | FLUSH_SUBNORMALS);
    for (;;) {
        for (double began = now(); !comes_soon(has_work) && now() - began < PATIENCE_SECONDS;) sched_yield();
        if (!has_work()) {
            pthread_mutex_lock(&sleeping);
            sleepers++;
            while (!has_work()) pthread_cond_wait(&work_came, &sleeping);
            sleepers--;
            pthread_mutex_unlock(&sleeping);
        }
        leave_callers_core();
        take_tasks();
    }
    return NULL;
}

void start_threads(int count) {
    sigset_t all, before;  // signals belong to Python's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t thread; threads < count && !pthread_create(&thread, NULL, work, NULL);) threads++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int thread_count(void) { return threads; }

void run_tasks(long count, void (*task)(const void *, long), const void *context) {
    if (count <= 1 || threads == 1 || pthread_mutex_trylock(&in_use)) {
        for (long number = 0; number < count; number++) task(context, number);
        return;
    }
    job.count = count, job.task = task, job.context = context, job.failure = failure;
    callers_core = sched_getcpu();
    unfinished = count;
    unclaimed = count;
    if (sleepers) {
        pthread_mutex_lock(&sleeping);
        pthread_cond_broadcast(&work_came);
        pthread_mutex_unlock(&sleeping);
    }
    take_tasks();
    while (!comes_soon(is_done)) sched_yield();
    pthread_mutex_unlock(&in_use);
}

int run_kernel(void (*body)(void **), int wanted, int count, void **values, int *ranks, int64_t **shapes) {
    if (count != wanted) return WRONG_COUNT;
    struct {
        void *values;
        const int64_t *shape;
        long size, rows, width;
    } tensors[MOST_TENSORS];
    void *arguments[MOST_TENSORS] = {0};
    for (int at = 0; at < count; at++) {
        long rows = 1, width = ranks[at] ? shapes[at][ranks[at] - 1] : 1;
        for (int axis = 0; axis < ranks[at] - 1; axis++) rows *= shapes[at][axis];
        tensors[at] = (typeof(*tensors)){values[at], shapes[at], rows * width, rows, width};
        arguments[at] = tensors + at;
    }
    uint64_t before = float_mode();
    set_float_mode(before | FLUSH_SUBNORMALS);
    atomic_int first_failure = 0;
    failure = &first_failure;
    body(arguments);
    set_float_mode(before);
    return first_failure;
}

void fail(int why) { *failure = why; }

bool are_below(const int32_t *ids, long count, long limit) {
    Bits outside = {0};
    int32_t last = MIN(limit - 1, INT32_MAX);
    EACH_VECTOR(at, n, count) {
        Bits some = (Bits)load((const float *)ids + at, n);
        outside |= (some < 0) | (some > last);
    }
    bool all = true;
    for (int lane = 0; lane < LANES; lane++) all &= !outside[lane];
    if (!all) fail(BAD_ID);
    return all;
}

typedef struct {
    float *values;
    long size;
} Scratch;

static _Thread_local Scratch scratches[2];
static pthread_key_t at_thread_exit;

static void free_scratches(void *pair) { free(((Scratch *)pair)[0].values), free(((Scratch *)pair)[1].values); }

// A server may start a thread for each request.
__attribute__((constructor)) static void free_scratches_at_thread_exit(void) {
    pthread_key_create(&at_thread_exit, free_scratches);
}

static float *grown(Scratch *scratch, long size) {
#ifdef SANITIZED
    scratch->size = -1;  // room to spare would hide an overrun
#endif
    if (size > scratch->size || !scratch->values) {
        pthread_setspecific(at_thread_exit, scratches);
        free(scratch->values);
        if (posix_memalign((void **)&scratch->values, 64, sizeof(float) * MAX(size, 1))) {
            scratch->values = NULL;
            fail(NO_MEMORY);
        }
        scratch->size = size;
    }
    return scratch->values;
}

float *shared_scratch(long size) { return grown(&scratches[0], size); }

float *thread_scratch(long size) { return grown(&scratches[1], size); }

// What all cores together can read from memory, and multiply in registers alone, each in billions a second.
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

#include "words.h"

#define BYTES (512l << 20)
#define STREAMS 4
#define REPEATS 20000000l
#define SUMS 10

void start_threads(int count);
static volatile float sink;

static void read_part(const float *memory, long part) {
    long size = BYTES / 4 / thread_count() / STREAMS;
    const float *from = memory + part * size * STREAMS;
    Vec sums[STREAMS] = {0};
    for (long at = 0; at < size; at += 16)
        UNROLLED(int stream = 0; stream < STREAMS; stream++) sums[stream] += load(from + stream * size + at, LANES);
    UNROLLED(int stream = 0; stream < STREAMS; stream++) sink += sum_of(sums[stream]);
}

INLINE void repeat_products(const Precision precision) {
    Vec sums[SUMS], a = splat(sink), b = splat(1);
    UNROLLED(int n = 0; n < SUMS; n++) sums[n] = splat(n);
    for (long repeat = 0; repeat < REPEATS; repeat++)
        UNROLLED(int n = 0; n < SUMS; n++) {
            __asm__ volatile("" : "+v"(a));  // or the compiler would multiply once
#if NARROW_WORDS
            if (precision == INT8) {
                Vec narrow = narrow_products(a, b);
                __asm__ volatile("" : "+v"(a));
                sums[n] = add_widened(sums[n], add_int8_products(narrow, a, b));
                continue;
            }
#endif
            sums[n] = add_products(precision, sums[n], a, b);
        }
    UNROLLED(int n = 0; n < SUMS; n++) sink += sum_of(sums[n]);
}

static void multiply_floats(const float *unused, long part) { repeat_products(FLOAT32); }
static void multiply_bytes(const float *unused, long part) { repeat_products(INT8); }

static double best_rate(void (*task)(const float *, long), const float *memory, double work) {
    double least = INFINITY;
    for (int round = 0; round < 5; round++) {
        struct timespec began, ended;
        clock_gettime(CLOCK_MONOTONIC, &began);
        parallel(thread_count(), task, memory);
        clock_gettime(CLOCK_MONOTONIC, &ended);
        least = MIN(least, ended.tv_sec - began.tv_sec + 1e-9 * (ended.tv_nsec - began.tv_nsec));
    }
    return work / least / 1e9;
}

int main(int count, char **arguments) {
    start_threads(atoi(arguments[1]));
    float *memory = aligned_alloc(1 << 21, BYTES);
    madvise(memory, BYTES, MADV_HUGEPAGE);
    memset(memory, 0, BYTES);
    double operations = 2. * LANES * SUMS * REPEATS * thread_count();
    printf("{\"memory\": %f, ", best_rate(read_part, memory, BYTES));
    printf("\"float32\": %f, ", best_rate(multiply_floats, NULL, operations));
    printf("\"int8\": %f}\n", best_rate(multiply_bytes, NULL, operations * 4 * MAX(NARROW_WORDS, 1)));
}

// What kernels do for a run with several workers.
#include <unistd.h>

#include "kernel.h"

// Mirrored in zoo_core/training/step/buckets.py.
typedef struct {
    float *sums;
    int64_t adds, pipe;  // `pipe` is 0 unless the sums are then complete
} Delivery;

typedef struct {
    Floats gradient;
    float *to;
    bool adds;
} Job;

#define CHUNK 16384

static void deliver_chunk(const Job *job, long chunk) {
    const float *from = job->gradient->values + chunk * CHUNK;
    float *to = job->to + chunk * CHUNK;
    long size = MIN(CHUNK, job->gradient->size - chunk * CHUNK);
    if (job->adds)
        EACH_VECTOR(at, n, size) add_to(to + at, n, load(from + at, n));
    else memcpy(to, from, sizeof(float) * size);
}

// Puts a gradient into its place among the sums, and reports the number of its bucket.
KERNEL(deliver, Floats gradient, Records delivery, Longs place, Floats zero) {
    const Delivery *d = delivery->values;
    Job job = {gradient, d->sums + place->values[0], d->adds};
    parallel(CEIL_DIV(gradient->size, CHUNK), deliver_chunk, &job);
    if (d->pipe && write(d->pipe, place->values + 1, sizeof(uint64_t)) < 0) fail(LOST_WORKER);
    *zero->values = 0;
}

static long (*add_up)(double *sums, long count, long rows);

// For all later batch norms, or with NULL for none. Python's lock on the engine guards it.
void share_statistics_by(typeof(add_up) function) { add_up = function; }

bool shares_statistics(void) { return add_up; }

long share_sums(double *sums, long count, long rows) {
    long all_rows = add_up ? add_up(sums, count, rows) : rows;
    if (!all_rows) fail(LOST_WORKER);
    return all_rows;
}

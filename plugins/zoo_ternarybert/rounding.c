// TernaryBERT's two roundings: of activations to a moving range, and of weights to three values.
#include "kernel.h"

#define CHUNK 8192
#define CHUNK_BOUNDS(tensor) long first = chunk * CHUNK, size = MIN(CHUNK, (tensor)->size - first)

typedef struct {
    Floats x, y;
    float *ranges;  // of each chunk
    float low, high, step;
} Rounding;

static void find_range(const Rounding *job, long chunk) {
    CHUNK_BOUNDS(job->x);
    const float *x = job->x->values + first;
    Vec low = splat(x[0]), high = low;
    EACH_VECTOR(at, n, size) {
        Vec values = pick(first_lanes(n), load(x + at, n), low);
        low = at_most(values, low), high = at_least(values, high);
    }
    job->ranges[2 * chunk] = -largest_of(-low), job->ranges[2 * chunk + 1] = largest_of(high);
}

static void round_chunk(const Rounding *job, long chunk) {
    CHUNK_BOUNDS(job->x);
    const float *x = job->x->values + first, low = job->low, high = job->high, step = job->step;
    float *y = job->y->values + first;
    EACH_VECTOR(at, n, size) {
        Vec steps = clamp(load(x + at, n), low, high) / step;
        store(y + at, n, pick(magnitude(steps) < 4194304.f, steps + ROUNDER - ROUNDER, steps) * step);
    }
}

// The range from `low` to `high` first moves towards that of x, in place.
KERNEL(round_in_range, Floats x, Floats low, Floats high, Floats settings, Floats y) {
    float intervals = settings->values[0], rate = settings->values[1], narrowest = settings->values[2];
    long chunks = CEIL_DIV(x->size, CHUNK);
    Rounding job = {x, y, shared_scratch(2 * chunks)};
    if (!job.ranges) return;
    parallel(chunks, find_range, &job);
    float least = INFINITY, greatest = -INFINITY;
    for (long chunk = 0; chunk < chunks; chunk++)
        least = MIN(least, job.ranges[2 * chunk]), greatest = MAX(greatest, job.ranges[2 * chunk + 1]);
    job.low = *low->values += (least - *low->values) * rate;
    job.high = *high->values += (greatest - *high->values) * rate;
    job.step = MAX(job.high - job.low, narrowest) / intervals;
    parallel(chunks, round_chunk, &job);
}

typedef struct {
    double total, count;
} Sizes;

// Of the clamped weights whose size is above the threshold.
static Sizes sizes_above(const float *weights, long size, float limit, float threshold) {
    Vec total = {0}, count = {0};
    EACH_VECTOR(at, n, size) {
        Vec absolute = at_most(magnitude(load(weights + at, n)), splat(limit));
        total += only(~(absolute <= threshold), absolute), count += only(absolute > threshold, splat(1));
    }
    return (Sizes){sum_of(total), sum_of(count)};
}

static void write_ternary(const float *weights, float *to, long size, float threshold, float scale) {
    EACH_VECTOR(at, n, size) {
        Vec weight = load(weights + at, n);
        store(to + at, n,
              only(weight > threshold, splat(scale)) - only(weight < -threshold, splat(scale)) + 0.f * weight);
    }
}

typedef struct {
    Floats weights, rounded;
    float limit, share;  // `share` is the threshold over the mean size
    float threshold, scale;
    Sizes *sizes;  // of each chunk
} Ternary;

static void ternary_rows(const Ternary *job, long span) {
    long rows = job->weights->rows, width = job->weights->width;
    EACH_ROW(row, span, rows, width) {
        const float *weights = job->weights->values + row * width;
        float threshold = sizes_above(weights, width, job->limit, 0).total * job->share / width;
        Sizes kept = sizes_above(weights, width, job->limit, threshold);
        write_ternary(weights, job->rounded->values + row * width, width, threshold, kept.total / MAX(kept.count, 1));
    }
}

// With a scale for each row.
KERNEL(ternary_by_row, Floats weights, Floats settings, Floats rounded) {
    Ternary job = {weights, rounded, .limit = settings->values[0], .share = settings->values[1]};
    parallel(spans(weights->rows, weights->width), ternary_rows, &job);
}

static void measure_chunk(const Ternary *job, long chunk) {
    CHUNK_BOUNDS(job->weights);
    job->sizes[chunk] = sizes_above(job->weights->values + first, size, job->limit, job->threshold);
}

static void write_chunk(const Ternary *job, long chunk) {
    CHUNK_BOUNDS(job->weights);
    write_ternary(job->weights->values + first, job->rounded->values + first, size, job->threshold, job->scale);
}

static Sizes all_sizes_above(const Ternary *job, long chunks) {
    Sizes all = {0};
    parallel(chunks, measure_chunk, job);
    for (long chunk = 0; chunk < chunks; chunk++)
        all.total += job->sizes[chunk].total, all.count += job->sizes[chunk].count;
    return all;
}

// With one scale.
KERNEL(ternary, Floats weights, Floats settings, Floats rounded) {
    Ternary job = {weights, rounded, .limit = settings->values[0], .share = settings->values[1]};
    long chunks = CEIL_DIV(weights->size, CHUNK);
    if (!(job.sizes = (Sizes *)shared_scratch(4 * chunks))) return;
    job.threshold = all_sizes_above(&job, chunks).total * job.share / weights->size;
    Sizes kept = all_sizes_above(&job, chunks);
    job.scale = kept.total / MAX(kept.count, 1);
    parallel(chunks, write_chunk, &job);
}

// TernaryBERT's two roundings: of activations to a moving range, and of weights to three values.
#include "kernel.h"

#define CHUNK 8192
#define OWN_CHUNK(number) long first = chunk * CHUNK, size = MIN(CHUNK, size_of(call, number) - first)

static void find_range(const Call *call, long chunk) {
    OWN_CHUNK(0);
    const float *x = FLOATS(0) + first;
    Vec low = splat(x[0]), high = low;
    EACH_VECTOR(at, n, size) {
        Vec values = pick(first_lanes(n), load(x + at, n), low);
        low = at_most(values, low), high = at_least(values, high);
    }
    call->shared[2 * chunk] = -largest_of(-low), call->shared[2 * chunk + 1] = largest_of(high);
}

static void round_chunk(const Call *call, long chunk) {
    OWN_CHUNK(0);
    const float *x = FLOATS(0) + first, low = *FLOATS(1), high = *FLOATS(2);
    float *y = FLOATS(4) + first, step = MAX(high - low, FLOATS(3)[2]) / FLOATS(3)[0];
    EACH_VECTOR(at, n, size) {
        Vec steps = clamp(load(x + at, n), low, high) / step;
        store(y + at, n, pick(magnitude(steps) < 4194304.f, steps + ROUNDER - ROUNDER, steps) * step);
    }
}

// x, low, high, (intervals, rate, narrowest) -> y. The range first moves towards that of x, in place.
KERNEL(round_in_range) {
    long chunks = CEIL_DIV(size_of(call, 0), CHUNK);
    if (!(call->shared = shared_scratch(2 * chunks))) return;
    parallel(chunks, find_range, call);
    float low = INFINITY, high = -INFINITY, rate = FLOATS(3)[1];
    for (long chunk = 0; chunk < chunks; chunk++)
        low = MIN(low, call->shared[2 * chunk]), high = MAX(high, call->shared[2 * chunk + 1]);
    *FLOATS(1) += (low - *FLOATS(1)) * rate, *FLOATS(2) += (high - *FLOATS(2)) * rate;
    parallel(chunks, round_chunk, call);
}

typedef struct {
    double total, count;
} Sizes;

// Of the clamped weights whose size is above the threshold.
static Sizes sizes_above(const float *weights, long size, float limit, float threshold) {
    Vec total = {0}, count = {0};
    EACH_VECTOR(at, n, size) {
        Vec own = at_most(magnitude(load(weights + at, n)), splat(limit));
        total += only(~(own <= threshold), own), count += only(own > threshold, splat(1));
    }
    return (Sizes){sum_of(total), sum_of(count)};
}

static void write_ternary(const float *weights, float *to, long size, float threshold, float scale) {
    EACH_VECTOR(at, n, size) {
        Vec own = load(weights + at, n);
        store(to + at, n, only(own > threshold, splat(scale)) - only(own < -threshold, splat(scale)) + 0.f * own);
    }
}

static void ternary_rows(const Call *call, long span) {
    long rows = ROWS(0), width = WIDTH(0);
    float limit = FLOATS(1)[0];
    EACH_ROW(row, span, rows, width) {
        const float *weights = FLOATS(0) + row * width;
        float threshold = sizes_above(weights, width, limit, 0).total * FLOATS(1)[1] / width;
        Sizes kept = sizes_above(weights, width, limit, threshold);
        write_ternary(weights, FLOATS(2) + row * width, width, threshold, kept.total / MAX(kept.count, 1));
    }
}

// weights, (limit, the threshold's share of the mean size) -> ternary weights with a scale for each row
KERNEL(ternary_by_row) { parallel(spans(ROWS(0), WIDTH(0)), ternary_rows, call); }

// The scratch holds the threshold and the scale, and then the sizes of each chunk.
static void measure_chunk(const Call *call, long chunk) {
    OWN_CHUNK(0);
    ((Sizes *)call->shared)[1 + chunk] = sizes_above(FLOATS(0) + first, size, FLOATS(1)[0], call->shared[0]);
}

static void write_chunk(const Call *call, long chunk) {
    OWN_CHUNK(0);
    write_ternary(FLOATS(0) + first, FLOATS(2) + first, size, call->shared[0], call->shared[1]);
}

static Sizes all_sizes_above(Call *call, long chunks, float threshold) {
    Sizes all = {0}, *each = (Sizes *)call->shared + 1;
    call->shared[0] = threshold;
    parallel(chunks, measure_chunk, call);
    for (long chunk = 0; chunk < chunks; chunk++) all.total += each[chunk].total, all.count += each[chunk].count;
    return all;
}

// The same with one scale.
KERNEL(ternary) {
    long size = size_of(call, 0), chunks = CEIL_DIV(size, CHUNK);
    if (!(call->shared = shared_scratch(4 * (1 + chunks)))) return;
    Sizes kept = all_sizes_above(call, chunks, all_sizes_above(call, chunks, 0).total * FLOATS(1)[1] / size);
    call->shared[1] = kept.total / MAX(kept.count, 1);
    parallel(chunks, write_chunk, call);
}

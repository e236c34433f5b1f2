// Decoding one token at a time. Shapes: N hypotheses, H heads of D values, and a cache (slots, 2, H, D) that holds a
// key and a value in each slot. `slots`, (N, K), lists those that each hypothesis sees, and is filled up with 0.
#include "kernel.h"

typedef struct {
    Floats queries, cache;
    Ints slots;
    Floats mixed;
} Attention;

static void attend_span(const Attention *job, long span) {
    long heads = job->cache->shape[2], depth = job->cache->width, width = heads * depth, most = job->slots->width;
    float *shares = thread_scratch(heads * most), scale = 1 / sqrtf(depth);
    if (!shares) return;
    EACH_ROW(row, span, job->slots->rows, 4 * width) {
        const int32_t *slots = job->slots->values + row * most;
        const float *query = job->queries->values + row * width;
        long count = 0;
        for (; count < most && slots[count]; count++)
            for (long head = 0; head < heads; head++) {
                const float *key = job->cache->values + 2 * width * slots[count] + head * depth;
                Vec sum = {0};
                EACH_VECTOR(at, n, depth) sum += load(query + head * depth + at, n) * load(key + at, n);
                shares[head * most + count] = sum_of(sum) * scale;
            }
        for (long head = 0; head < heads; head++) {
            float *head_shares = shares + head * most, largest = row_largest(head_shares, count);
            Vec total = {0};
            EACH_VECTOR(at, n, count) {
                Vec share = only(first_lanes(n), exponential(load(head_shares + at, n) - largest));
                store(head_shares + at, n, share), total += share;
            }
            float inverse = count ? 1 / sum_of(total) : 0;
            EACH_VECTOR(at, n, depth) {
                const float *values = job->cache->values + width + head * depth + at;
                Vec sum = {0};
                for (long key = 0; key < count; key++)
                    sum += head_shares[key] * load(values + 2 * width * slots[key], n);
                store(job->mixed->values + row * width + head * depth + at, n, sum * inverse);
            }
        }
    }
}

KERNEL(attend_to_slots, Floats queries, Floats cache, Ints slots, Floats mixed) {
    if (!are_below(slots->values, slots->size, cache->shape[0])) return;
    parallel(spans(slots->rows, 4 * queries->width), attend_span, (&(Attention){queries, cache, slots, mixed}));
}

// Into the first slot of each hypothesis, in place.
KERNEL(fill_slots, Floats keys, Floats values, Floats cache, Ints slots, Floats unused) {
    if (!are_below(slots->values, slots->size, cache->shape[0])) return;
    for (long row = 0, width = keys->width; row < keys->rows; row++) {
        float *slot = cache->values + 2 * width * slots->values[row * slots->width];
        memcpy(slot, keys->values + row * width, sizeof(float) * width);
        memcpy(slot + width, values->values + row * width, sizeof(float) * width);
    }
}

typedef struct {
    Floats logits, logs;
} Softmax;

static void log_softmax_span(const Softmax *job, long span) {
    long width = job->logits->width;
    EACH_ROW(row, span, job->logits->rows, width) {
        const float *logits = job->logits->values + row * width;
        float largest = row_largest(logits, width);
        Vec total = {0};
        EACH_VECTOR(at, n, width) total += only(first_lanes(n), exponential(load(logits + at, n) - largest));
        float log_total = largest + logf(sum_of(total));
        EACH_VECTOR(at, n, width) store(job->logs->values + row * width + at, n, load(logits + at, n) - log_total);
    }
}

KERNEL(log_softmax, Floats logits, Floats logs) {
    parallel(spans(logits->rows, logits->width), log_softmax_span, (&(Softmax){logits, logs}));
}

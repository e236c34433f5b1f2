// Attention of one token. Shapes: N hypotheses, queries (1, N, H, D), and a cache (slots, 2, G, D) that holds a key and a
// value in each slot. `slots`, (N, K), lists those that each hypothesis sees, and is filled up with 0. `bias`, (H, M) or
// (1, M), is added by the place in that list, and its last column serves all later places.
#include "kernel.h"

typedef struct {
    Floats queries, cache;
    Ints slots;
    Floats bias, scale, mixed;
} Attention;

static void attend_span(const Attention *job, long span) {
    long heads = job->queries->shape[2], depth = job->cache->width, width = heads * depth, most = job->slots->width;
    long sharing = heads / job->cache->shape[2], key_width = width / sharing;
    long bias_width = job->bias->width, bias_stride = job->bias->rows > 1 ? bias_width : 0;
    float *shares = thread_scratch(heads * most), scale = *job->scale->values;
    if (!shares) return;
    EACH_ROW(row, span, job->slots->rows, 4 * width) {
        const int32_t *slots = job->slots->values + row * most;
        const float *query = job->queries->values + row * width;
        long count = 0;
        for (; count < most && slots[count]; count++) {
            const float *key = job->cache->values + 2 * key_width * slots[count];
            const float *bias = job->bias->values + MIN(count, bias_width - 1);
            for (long head = 0; head < heads; key += depth)
                for (long end = head + sharing; head < end; head++) {
                    Vec sum = {0};
                    EACH_VECTOR(at, n, depth) sum += load(query + head * depth + at, n) * load(key + at, n);
                    shares[head * most + count] = sum_of(sum) * scale + bias[head * bias_stride];
                }
        }
        for (long head = 0; head < heads; head++) {
            float *head_shares = shares + head * most, largest = row_largest(head_shares, count);
            Vec total = {0};
            EACH_VECTOR(at, n, count) {
                Vec share = only(first_lanes(n), exponential(load(head_shares + at, n) - largest));
                store(head_shares + at, n, share), total += share;
            }
            float inverse = count ? 1 / sum_of(total) : 0;
            const float *values = job->cache->values + key_width + head / sharing * depth;
            EACH_VECTOR(at, n, depth) {
                Vec sum = {0};
                for (long key = 0; key < count; key++)
                    sum += head_shares[key] * load(values + at + 2 * key_width * slots[key], n);
                store(job->mixed->values + row * width + head * depth + at, n, sum * inverse);
            }
        }
    }
}

KERNEL(attend_to_slots, Floats queries, Floats cache, Ints slots, Floats bias, Floats scale, Floats mixed) {
    if (!are_below(slots->values, slots->size, cache->shape[0])) return;
    Attention job = {queries, cache, slots, bias, scale, mixed};
    parallel(spans(slots->rows, 4 * queries->size / slots->rows), attend_span, &job);
}

// Into the first slot of each hypothesis, in place.
KERNEL(fill_slots, Floats keys, Floats values, Floats cache, Ints slots, Floats unused) {
    if (!are_below(slots->values, slots->size, cache->shape[0])) return;
    for (long row = 0, width = keys->size / slots->rows; row < slots->rows; row++) {
        float *slot = cache->values + 2 * width * slots->values[row * slots->width];
        memcpy(slot, keys->values + row * width, sizeof(float) * width);
        memcpy(slot + width, values->values + row * width, sizeof(float) * width);
    }
}

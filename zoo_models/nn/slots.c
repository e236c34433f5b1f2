// Attention of one token. Shapes: N hypotheses, queries (1, N, H, D), and a cache (slots, 2, G, D) that holds a key and a
// value in each slot. `slots`, (N, K), lists those that each hypothesis sees, and is filled up with 0. `bias`, (H, M) or
// (1, M), is added by the place in that list, and its last column serves all later places.
#include "kernel.h"

typedef struct {
    Floats queries, cache;
    Ints slots;
    Floats bias, scale, mixed;
} Attention;

// Keys and values are taken a few slots at a time, which then stay in the first-level cache for all heads.
#define KEYS_AT_ONCE 4
#define VALUES_AT_ONCE 16

// What one token sees.
typedef struct {
    const float *cache;
    const int32_t *slots;
    long count, heads, sharing, depth, key_width;  // `sharing` heads have the same keys
} Seen;

INLINE const float *key_at(const Seen *seen, long place) {
    return seen->cache + 2 * seen->key_width * seen->slots[place];
}

// Slots lie anywhere, so the processor cannot guess the next. `offset` is 0 for their keys, or that of their values.
INLINE void fetch(const Seen *seen, long first, long count, long offset) {
    for (long place = first; place < MIN(first + count, seen->count); place++)
        for (long at = 0; at < seen->key_width; at += 16) __builtin_prefetch(key_at(seen, place) + offset + at);
}

typedef float Four __attribute__((vector_size(16)));

// The sum of each of four vectors, in a third of the instructions that `sum_of` takes for them.
INLINE Four sums_of(const Vec vectors[4]) {
    Four folded[4];
    UNROLLED(int k = 0; k < 4; k++) {
        union {
            Vec whole;
            Four parts[LANES / 4];
        } vector = {vectors[k]};
        UNROLLED(int half = LANES / 8; half; half /= 2)
            UNROLLED(int part = 0; part < half; part++) vector.parts[part] += vector.parts[part + half];
        folded[k] = vector.parts[0];
    }
    Four a = folded[0], b = folded[1], c = folded[2], d = folded[3];
    Four ab = (Four){a[0], a[1], b[0], b[1]} + (Four){a[2], a[3], b[2], b[3]};
    Four cd = (Four){c[0], c[1], d[0], d[1]} + (Four){c[2], c[3], d[2], d[3]};
    return (Four){ab[0], ab[2], cd[0], cd[2]} + (Four){ab[1], ab[3], cd[1], cd[3]};
}

INLINE void match(const float *query, const float *keys[], long offset, Vec sums[], long n) {
    Vec asked = load(query, n);
    UNROLLED(int k = 0; k < KEYS_AT_ONCE; k++) sums[k] += asked * load(keys[k] + offset, n);
}

// Into `scores`, (H, K) with rows that are `pitch` apart. Up to KEYS_AT_ONCE - 1 further places of a row are written.
static void score(const Attention *job, const Seen *seen, const float *query, float *scores, long pitch) {
    long depth = seen->depth, bias_width = job->bias->width, bias_stride = job->bias->rows > 1 ? bias_width : 0;
    float scale = *job->scale->values;
    for (long first = 0; first < seen->count; first += KEYS_AT_ONCE) {
        fetch(seen, first + 2 * KEYS_AT_ONCE, KEYS_AT_ONCE, 0);
        const float *keys[KEYS_AT_ONCE], *bias[KEYS_AT_ONCE];
        UNROLLED(int k = 0; k < KEYS_AT_ONCE; k++) {
            keys[k] = key_at(seen, MIN(first + k, seen->count - 1));
            bias[k] = job->bias->values + MIN(first + k, bias_width - 1);
        }
        for (long head = 0, left = 0; head < seen->heads; left += depth)
            for (long end = head + seen->sharing; head < end; head++) {
                Vec sums[KEYS_AT_ONCE] = {0};
                long at = 0, row = head * bias_stride;
                for (; at + LANES <= depth; at += LANES) match(query + head * depth + at, keys, left + at, sums, LANES);
                if (at < depth) match(query + head * depth + at, keys, left + at, sums, depth - at);
                Four found = sums_of(sums) * scale + (Four){bias[0][row], bias[1][row], bias[2][row], bias[3][row]};
                memcpy(scores + head * pitch + first, &found, sizeof found);
            }
    }
}

// Turns scores into shares that are yet to be multiplied by the result.
static float exponentiate(float *scores, long count) {
    float largest = row_largest(scores, count);
    Vec total = {0};
    EACH_VECTOR(at, n, count) {
        Vec share = only(first_lanes(n), exponential(load(scores + at, n) - largest));
        store(scores + at, n, share), total += share;
    }
    return 1 / sum_of(total);
}

// Adds to some vectors of `mixed` their shares of the values that start `offset` after the keys.
INLINE void mix(const Seen *seen, long first, const float *shares, long offset, float *mixed, int vectors, long n) {
    Vec sums[8];
    UNROLLED(int v = 0; v < vectors; v++) sums[v] = load(mixed + v * LANES, n);
    for (long place = first, end = MIN(first + VALUES_AT_ONCE, seen->count); place < end; place++) {
        const float *values = key_at(seen, place) + offset;
        UNROLLED(int v = 0; v < vectors; v++) sums[v] += shares[place] * load(values + v * LANES, n);
    }
    UNROLLED(int v = 0; v < vectors; v++) store(mixed + v * LANES, n, sums[v]);
}

static void mix_values(const Seen *seen, const float *all_shares, long pitch, float *all_mixed) {
    long depth = seen->depth;
    for (long first = 0; first < seen->count; first += VALUES_AT_ONCE) {
        fetch(seen, first + VALUES_AT_ONCE, VALUES_AT_ONCE, seen->key_width);
        for (long head = 0; head < seen->heads; head++) {
            const float *shares = all_shares + head * pitch;
            float *mixed = all_mixed + head * depth;
            long left = seen->key_width + head / seen->sharing * depth, at = 0;
            for (; at + 8 * LANES <= depth; at += 8 * LANES) mix(seen, first, shares, left + at, mixed + at, 8, LANES);
            for (; at + 4 * LANES <= depth; at += 4 * LANES) mix(seen, first, shares, left + at, mixed + at, 4, LANES);
            for (; at < depth; at += LANES) mix(seen, first, shares, left + at, mixed + at, 1, depth - at);
        }
    }
}

static void attend_span(const Attention *job, long span) {
    long heads = job->queries->shape[2], groups = job->cache->shape[2], depth = job->cache->width;
    long width = heads * depth, most = job->slots->width, pitch = most + KEYS_AT_ONCE;
    float *shares = thread_scratch(heads * pitch + heads);
    if (!shares) return;
    float *factors = shares + heads * pitch;
    EACH_ROW(row, span, job->slots->rows, 4 * width) {
        const int32_t *slots = job->slots->values + row * most;
        Seen seen = {job->cache->values, slots, 0, heads, heads / groups, depth, groups * depth};
        float *mixed = job->mixed->values + row * width;
        memset(mixed, 0, sizeof(float) * width);
        while (seen.count < most && slots[seen.count]) seen.count++;
        if (!seen.count) continue;
        fetch(&seen, 0, 2 * KEYS_AT_ONCE, 0);
        score(job, &seen, job->queries->values + row * width, shares, pitch);
        fetch(&seen, 0, VALUES_AT_ONCE, seen.key_width);
        for (long head = 0; head < heads; head++) factors[head] = exponentiate(shares + head * pitch, seen.count);
        mix_values(&seen, shares, pitch, mixed);
        for (long head = 0; head < heads; head++, mixed += depth)
            EACH_VECTOR(at, n, depth) store(mixed + at, n, load(mixed + at, n) * factors[head]);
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

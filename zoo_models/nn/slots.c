// The attention of slots.h for one token at a time, and the kernels.
#include "slots.h"

#define SHORTEST_SLICE 6

// Keys and values are taken a few slots at a time, which then stay in the first-level cache for all heads. Heads that
// share them take them from registers. No sum's order depends on these numbers.
#define KEYS_AT_ONCE 4
#define VALUES_AT_ONCE 32
#define HEADS_AT_ONCE 3

// What one token sees, with a task's heads.
typedef struct {
    const float *cache;
    const int32_t *slots;
    long count, groups, sharing, depth, key_width;  // `sharing` heads have the same keys
    float *scores;                                  // (heads, K)
    long pitch;
} Seen;

INLINE const float *key_at(const Seen *seen, long place) {
    return seen->cache + 2 * seen->key_width * seen->slots[place];
}

// Slots lie anywhere, so the processor cannot guess the next. `offset` is 0 for their keys, or that of their values.
INLINE void fetch(const Seen *seen, long first, long count, long offset, long size) {
    for (long place = first; place < MIN(first + count, seen->count); place++)
        for (long at = 0; at < size; at += 16) __builtin_prefetch(key_at(seen, place) + offset + at);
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

INLINE void match(const float *queries, long depth, const float *keys[], long at, const int heads, long n,
                  Vec sums[][KEYS_AT_ONCE]) {
    UNROLLED(int k = 0; k < KEYS_AT_ONCE; k++) {
        Vec key = load(keys[k] + at, n);
        UNROLLED(int h = 0; h < heads; h++)
            sums[h][k] = multiply_add(sums[h][k], load(queries + h * depth + at, n), key);
    }
}

INLINE void score_heads(const Seen *seen, const float *queries, const float *keys[], const int heads, float *scores) {
    Vec sums[HEADS_AT_ONCE][KEYS_AT_ONCE] = {0};
    long at = 0, depth = seen->depth;
    for (; at + LANES <= depth; at += LANES) match(queries, depth, keys, at, heads, LANES, sums);
    if (at < depth) match(queries, depth, keys, at, heads, depth - at, sums);
    UNROLLED(int h = 0; h < heads; h++) {
        Four found = sums_of(sums[h]);
        memcpy(scores + h * seen->pitch, &found, sizeof found);
    }
}

// Up to KEYS_AT_ONCE - 1 further places of each head's scores are written.
static void score(const Seen *seen, const float *queries) {
    long depth = seen->depth, sharing = seen->sharing;
    fetch(seen, 0, 2 * KEYS_AT_ONCE, 0, seen->groups * depth);
    for (long first = 0; first < seen->count; first += KEYS_AT_ONCE)
        for (long group = 0; group < seen->groups; group++) {
            fetch(seen, first + 2 * KEYS_AT_ONCE, KEYS_AT_ONCE, group * depth, depth);
            const float *keys[KEYS_AT_ONCE];
            UNROLLED(int k = 0; k < KEYS_AT_ONCE; k++)
                keys[k] = key_at(seen, MIN(first + k, seen->count - 1)) + group * depth;
            for (long head = group * sharing, left = sharing; left > 0; head += HEADS_AT_ONCE, left -= HEADS_AT_ONCE) {
                float *scores = seen->scores + head * seen->pitch + first;
                if (left == 1) score_heads(seen, queries + head * depth, keys, 1, scores);
                else if (left == 2) score_heads(seen, queries + head * depth, keys, 2, scores);
                else score_heads(seen, queries + head * depth, keys, HEADS_AT_ONCE, scores);
            }
        }
}

__attribute__((noinline)) float weigh(const Attention *job, long head, float *scores, long count) {
    const long bias_width = job->bias->width, own = MIN(count, bias_width - 1);
    const float *bias = job->bias->values + (job->bias->rows > 1 ? head * bias_width : 0);
    const float scale = *job->scale->values, last = bias[bias_width - 1];
    EACH_VECTOR(at, n, own) store(scores + at, n, load(scores + at, n) * scale + load(bias + at, n));
    Vec highest = splat(row_largest(scores, own)), total = {0};
    EACH_VECTOR(at, n, count - own) {
        Vec score = load(scores + own + at, n) * scale + last;
        store(scores + own + at, n, score);
        highest = at_least(n < LANES ? pick(first_lanes(n), score, highest) : score, highest);
    }
    float largest = largest_of(highest);
    EACH_VECTOR(at, n, count) {
        Vec share = exponential(load(scores + at, n) - largest);
        store(scores + at, n, share), total += n < LANES ? only(first_lanes(n), share) : share;
    }
    return 1 / sum_of(total);
}

// Adds to some vectors of some heads their shares of the values that start `offset` after the keys.
INLINE void mix(const Seen *seen, long first, long head, long offset, float *mixed, const int heads, const int vectors,
                long n) {
    const long depth = seen->depth, pitch = seen->pitch;
    const float *shares = seen->scores + head * pitch;
    Vec sums[HEADS_AT_ONCE][8];
    UNROLLED(int h = 0; h < heads; h++)
        UNROLLED(int v = 0; v < vectors; v++) sums[h][v] = load(mixed + h * depth + v * LANES, n);
    for (long place = first, end = MIN(first + VALUES_AT_ONCE, seen->count); place < end; place++) {
        const float *values = key_at(seen, place) + offset;
        const float *later = key_at(seen, MIN(place + VALUES_AT_ONCE, seen->count - 1)) + offset;
        UNROLLED(int at = 0; at < vectors * LANES; at += 16) __builtin_prefetch(later + at);
        UNROLLED(int v = 0; v < vectors; v++) {
            Vec value = load(values + v * LANES, n);
            UNROLLED(int h = 0; h < heads; h++)
                sums[h][v] = multiply_add(sums[h][v], splat(shares[h * pitch + place]), value);
        }
    }
    UNROLLED(int h = 0; h < heads; h++)
        UNROLLED(int v = 0; v < vectors; v++) store(mixed + h * depth + v * LANES, n, sums[h][v]);
}

INLINE void mix_heads(const Seen *seen, long first, long head, const int heads, float *mixed) {
    long depth = seen->depth, left = seen->key_width + head / seen->sharing * depth, at = 0;
    mixed += head * depth;
    for (; heads == 1 && at + 8 * LANES <= depth; at += 8 * LANES)
        mix(seen, first, head, left + at, mixed + at, 1, 8, LANES);
    for (; at + 4 * LANES <= depth; at += 4 * LANES) mix(seen, first, head, left + at, mixed + at, heads, 4, LANES);
    for (; at < depth; at += LANES) mix(seen, first, head, left + at, mixed + at, heads, 1, depth - at);
}

static void mix_values(const Seen *seen, float *mixed) {
    long sharing = seen->sharing;
    for (long first = 0; first < seen->count; first += VALUES_AT_ONCE)
        for (long group = 0; group < seen->groups; group++)
            for (long head = group * sharing, left = sharing; left > 0; head += HEADS_AT_ONCE, left -= HEADS_AT_ONCE) {
                if (left == 1) mix_heads(seen, first, head, 1, mixed);
                else if (left == 2) mix_heads(seen, first, head, 2, mixed);
                else mix_heads(seen, first, head, HEADS_AT_ONCE, mixed);
            }
}

long slots_seen(Ints slots, long row) {
    long count = slots->width;
    for (long listed = 0; listed < count;) {  // the zeros come last
        long middle = (listed + count) / 2;
        if (slots->values[row * slots->width + middle]) listed = middle + 1;
        else count = middle;
    }
    return count;
}

static void attend_token(const Attention *job, long row, long first_group, long groups) {
    long all_groups = job->cache->shape[2], depth = job->cache->width, sharing = job->queries->shape[2] / all_groups;
    long heads = groups * sharing, count = slots_seen(job->slots, row), pitch = count + KEYS_AT_ONCE;
    long first = (row * all_groups + first_group) * sharing * depth;
    float *mixed = memset(job->mixed->values + first, 0, sizeof(float) * heads * depth);
    float *scores = count ? thread_scratch(heads * pitch + heads) : NULL;
    if (!scores) return;
    float *factors = scores + heads * pitch;
    Seen seen = {job->cache->values + first_group * depth,
                 job->slots->values + row * job->slots->width,
                 count,
                 groups,
                 sharing,
                 depth,
                 all_groups * depth,
                 scores,
                 pitch};
    score(&seen, job->queries->values + first);
    for (long head = 0; head < heads; head++) {
        if (head % sharing == 0) fetch(&seen, 0, VALUES_AT_ONCE, seen.key_width + head / sharing * depth, depth);
        factors[head] = weigh(job, first_group * sharing + head, scores + head * pitch, count);
    }
    mix_values(&seen, mixed);
    for (long head = 0; head < heads; head++, mixed += depth)
        EACH_VECTOR(at, n, depth) store(mixed + at, n, load(mixed + at, n) * factors[head]);
}

static void attend_part(const Attention *job, long number) {
    Rows piece = job->pieces[number / job->parts];
    long groups = job->cache->shape[2], part = number % job->parts;
    long first = groups * part / job->parts, end = groups * (part + 1) / job->parts;
    if (piece.is_slice)
        for (long group = first; group < end; group++) attend_slice(job, piece, group);
    else
        for (long row = piece.first; row < piece.first + piece.rows; row++) attend_token(job, row, first, end - first);
}

// The rows from `first` on of which each continues the one before, up to `most`.
static long successive_rows(Ints slots, long first, long most) {
    long rows = 1, width = slots->width, count = slots_seen(slots, first);
    for (; count && rows < MIN(most, slots->rows - first); rows++, count++) {
        const int32_t *list = slots->values + (first + rows) * width;
        if (slots_seen(slots, first + rows) != count + 1 || memcmp(list + 1, list - width, sizeof *list * count)) break;
    }
    return rows;
}

KERNEL(attend_to_slots, Floats queries, Floats cache, Ints slots, Floats bias, Floats scale, Floats mixed) {
    Attention job = {queries, cache, slots, bias, scale, mixed, .parts = 1};
    job.pieces = (Rows *)shared_scratch(slots->rows * sizeof(Rows) / sizeof(float));
    if (!job.pieces || !are_below(slots->values, slots->size, cache->shape[0])) return;
    long groups = cache->shape[2], longest = MAX(SLICE_HEADS * groups / queries->shape[2], SHORTEST_SLICE);
    long count = 0, lone_together = CEIL_DIV(slots->rows, 8 * thread_count());
    for (long row = 0; row < slots->rows;) {
        long rows = successive_rows(slots, row, longest);
        Rows *before = count ? job.pieces + count - 1 : NULL;
        if (rows >= SHORTEST_SLICE) job.pieces[count++] = (Rows){row, rows, true}, job.parts = groups;
        else if (before && !before->is_slice && before->rows < lone_together) before->rows += rows;
        else job.pieces[count++] = (Rows){row, rows, false};
        row += rows;
    }
    if (count < thread_count()) job.parts = MAX(job.parts, MIN(groups, 2 * thread_count()));
    parallel(count * job.parts, attend_part, &job);
}

typedef struct {
    Floats keys, values, cache;
    Ints slots;
} Filling;

static void fill_span(const Filling *job, long span) {
    long rows = job->slots->rows, width = job->keys->size / rows;
    EACH_ROW(row, span, rows, width) {
        const int32_t *first = job->slots->values + row * job->slots->width;
        if (!*first || !are_below(first, 1, job->cache->shape[0])) continue;
        float *slot = job->cache->values + 2 * width * *first;
        memcpy(slot, job->keys->values + row * width, sizeof(float) * width);
        memcpy(slot + width, job->values->values + row * width, sizeof(float) * width);
    }
}

// Into the first slot of each hypothesis, in place.
KERNEL(fill_slots, Floats keys, Floats values, Floats cache, Ints slots, Floats unused) {
    parallel(spans(slots->rows, keys->size / slots->rows), fill_span, (&(Filling){keys, values, cache, slots}));
}

// The attention of slots.h for successive tokens of one prompt, which copy each key and value once for all of them.
#include "slots.h"
#include "words.h"

#define VALUES_AT_ONCE 48

// A line is one head of one token.
typedef struct {
    const float *cache;
    const int32_t *slots;  // of the last token, which sees all
    long count, depth, key_width, lines, pitch;
    float *queries, *scores, *mixed, *panels;
} Slice;

INLINE const float *key_at(const Slice *slice, long place) {
    return slice->cache + 2 * slice->key_width * slice->slots[MIN(place, slice->count - 1)];
}

// Adds to `sums` the products of some lines of `left` with a panel, at every `step`-th place of `depth`.
INLINE void add_tile(Vec sums[][TILE_VECTORS], const float *left, long pitch, const float *panel, long depth,
                     const long step) {
#pragma GCC unroll 2
    for (long at = 0; at < depth; at += step) {
        const Vec *right = (const Vec *)(panel + at * PANEL);
        UNROLLED(int r = 0; r < TILE_ROWS; r++) {
            Vec word = splat_word(left + r * pitch + at);
            UNROLLED(int v = 0; v < TILE_VECTORS; v++) sums[r][v] = multiply_add(sums[r][v], word, right[v]);
        }
    }
}

// A lone token sums a product in each lane of a vector, and then folds the lanes in halves.
static void score_tile(const Slice *slice, long line, long first) {
    Vec by_lane[TILE_ROWS][TILE_VECTORS][LANES];
    const long depth = slice->depth;
    for (int lane = 0; lane < LANES; lane++) {
        Vec sums[TILE_ROWS][TILE_VECTORS] = {0};
        add_tile(sums, slice->queries + line * depth + lane, depth, slice->panels + lane * PANEL, depth - lane, LANES);
        UNROLLED(int r = 0; r < TILE_ROWS; r++)
            UNROLLED(int v = 0; v < TILE_VECTORS; v++) by_lane[r][v][lane] = sums[r][v];
    }
    for (int r = 0; r < TILE_ROWS; r++)
        for (int v = 0; v < TILE_VECTORS; v++) {
            Vec folded[LANES];
            UNROLLED(int lane = 0; lane < LANES; lane++) folded[lane] = by_lane[r][v][lane];
            UNROLLED(int bit = __builtin_ctz(LANES) - 1; bit >= 0; bit--)
                UNROLLED(int lane = 0; lane < 1 << bit; lane++) folded[lane] += folded[lane + (1 << bit)];
            store(slice->scores + (line + r) * slice->pitch + first + v * LANES, LANES, folded[0]);
        }
}

static void score(const Slice *slice) {
    long depth = slice->depth;
    for (long first = 0; first < slice->count; first += PANEL) {
        float keys[PANEL * depth];
        for (long k = 0; k < PANEL; k++) {
            EACH_VECTOR(at, n, depth) {
                __builtin_prefetch(key_at(slice, first + PANEL + k) + at);
                store(keys + k * depth + at, n, load(key_at(slice, first + k) + at, n));
            }
        }
        pack_right(transposed(keys, depth), depth, PANEL, slice->panels);
        for (long line = 0; line < slice->lines; line += TILE_ROWS) score_tile(slice, line, first);
    }
}

static void mix_values(const Slice *slice, long width) {
    for (long first = 0; first < slice->count; first += VALUES_AT_ONCE) {
        long count = MIN(VALUES_AT_ONCE, slice->count - first);
        for (long place = 0; place < count; place++) {
            const float *values = key_at(slice, first + place) + slice->key_width;
            const float *later = key_at(slice, first + VALUES_AT_ONCE + place) + slice->key_width;
            for (long at = 0; at < width; at += LANES) {
                __builtin_prefetch(later + at, 0, 2);
                store(slice->panels + (at / PANEL * count + place) * PANEL + at % PANEL, LANES,
                      load(values + at, MAX(slice->depth - at, 0)));
            }
        }
        for (long line = 0; line < slice->lines; line += TILE_ROWS)
            for (long at = 0; at < width; at += PANEL) {
                Vec sums[TILE_ROWS][TILE_VECTORS], *mixed = (Vec *)(slice->mixed + line * width + at);
                UNROLLED(int r = 0; r < TILE_ROWS; r++)
                    UNROLLED(int v = 0; v < TILE_VECTORS; v++) sums[r][v] = mixed[r * width / LANES + v];
                add_tile(sums, slice->scores + line * slice->pitch + first, slice->pitch, slice->panels + at * count,
                         count, 1);
                UNROLLED(int r = 0; r < TILE_ROWS; r++)
                    UNROLLED(int v = 0; v < TILE_VECTORS; v++) mixed[r * width / LANES + v] = sums[r][v];
            }
    }
}

void attend_slice(const Attention *job, Rows rows, long group) {
    long groups = job->cache->shape[2], depth = job->cache->width, heads = job->queries->shape[2];
    long sharing = heads / groups, last = rows.first + rows.rows - 1, count = slots_seen(job->slots, last);
    long lines = rows.rows * sharing, room = CEIL_DIV(lines, TILE_ROWS) * TILE_ROWS;
    long width = CEIL_DIV(depth, PANEL) * PANEL, pitch = (CEIL_DIV(count, PANEL) | 1) * PANEL;  // odd, for the cache
    long panels = MAX(PANEL, VALUES_AT_ONCE) * width;
    Slice slice = {job->cache->values + group * depth,
                   job->slots->values + last * job->slots->width,
                   count,
                   depth,
                   groups * depth,
                   lines,
                   pitch};
    if (!(slice.panels = thread_scratch(panels + room * (width + depth + pitch + 1)))) return;
    slice.mixed = memset(slice.panels + panels, 0, sizeof(float) * room * (width + depth));
    slice.queries = slice.mixed + room * width, slice.scores = slice.queries + room * depth;
    float *factors = slice.scores + room * pitch;

    long first = (rows.first * heads + group * sharing) * depth;
    for (long row = 0; row < rows.rows; row++)
        memcpy(slice.queries + row * sharing * depth, job->queries->values + first + row * heads * depth,
               sizeof(float) * sharing * depth);
    score(&slice);
    for (long line = 0; line < lines; line++) {
        long unseen = rows.rows - 1 - line / sharing;
        float *scores = memset(slice.scores + line * pitch, 0, sizeof(float) * unseen);
        factors[line] = weigh(job, group * sharing + line % sharing, scores + unseen, count - unseen);
    }
    mix_values(&slice, width);
    for (long line = 0; line < lines; line++) {
        float *mixed = job->mixed->values + first + (line / sharing * heads + line % sharing) * depth;
        EACH_VECTOR(at, n, depth) store(mixed + at, n, load(slice.mixed + line * width + at, n) * factors[line]);
    }
}

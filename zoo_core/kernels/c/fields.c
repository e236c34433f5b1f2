// What DeepFM makes of its fields' vectors: the first dense layer of the tower, and the second-order term.
//
// Shapes: vectors (B F, E), ids and values (B, F), weight (outputs, F E). Within a batch a field has few distinct ids,
// so the layer's product is taken once for each, and a row only adds up F of the results.
#include "kernel.h"

enum { VECTORS, IDS, VALUES, WEIGHT, BIAS, HIDDEN, PAIRS };
enum { DHIDDEN = BIAS, DPAIRS, DVECTORS, DWEIGHT };
#define STRIP 64  // outputs at a time, which keeps the results in the second-level cache
#define SIZES \
    long B = AXIS(IDS, 0), F = AXIS(IDS, 1), E = WIDTH(VECTORS), outputs __attribute__((unused)) = AXIS(WEIGHT, 0)

// A field's part of the shared scratch.
typedef struct {
    int32_t *count, *kinds, *firsts;  // how many distinct ids; which of them each row has; where each first stands
    float *vectors;
} Field;

static Field field_at(const Call *call, long field) {
    SIZES;
    (void)F;
    int32_t *own = (int32_t *)call->shared + field * (1 + B * (2 + E));
    return (Field){own, own + 1, own + 1 + B, (float *)own + 1 + 2 * B};
}

static void find_distinct(const Call *call, long field) {
    SIZES;
    Field f = field_at(call, field);
    int bits = 65 - __builtin_clzl(B), count = *f.count = 0;
    int32_t *slots = (int32_t *)own_scratch(1L << bits), *ids = INTS(IDS) + field;
    if (!slots) return;
    memset(slots, -1, sizeof(int32_t) << bits);
    for (long row = 0; row < B; row++) {
        uint64_t slot = ids[row * F] * 0x9E3779B97F4A7C15u >> (64 - bits);
        while (slots[slot] >= 0 && ids[f.firsts[slots[slot]] * F] != ids[row * F]) slot = (slot + 1) % (1L << bits);
        if (slots[slot] < 0) {
            memcpy(f.vectors + count * E, FLOATS(VECTORS) + (row * F + field) * E, sizeof(float) * E);
            f.firsts[count] = row, slots[slot] = count++;
        }
        f.kinds[row] = slots[slot];
    }
    *f.count = count;
}

static void hidden_strip(const Call *call, long strip) {
    SIZES;
    long left = strip * STRIP, width = MIN(STRIP, outputs - left);
    float *sums = own_scratch(2 * B * STRIP), *results = sums + B * STRIP;
    if (!sums) return;
    for (long row = 0; row < B; row++) memcpy(sums + row * STRIP, FLOATS(BIAS) + left, sizeof(float) * width);
    for (long field = 0; field < F; field++) {
        Field f = field_at(call, field);
        if (!*f.count) return;
        multiply((Product){*f.count, width, E, plain(f.vectors, E),
                           turned(FLOATS(WEIGHT) + (left * F + field) * E, F * E), results, STRIP});
        for (long row = 0; row < B; row++) {
            float value = FLOATS(VALUES)[row * F + field], *own = results + f.kinds[row] * STRIP;
            EACH_VECTOR(at, n, width) add_to(sums + row * STRIP + at, n, value * load(own + at, n));
        }
    }
    for (long row = 0; row < B; row++)
        memcpy(FLOATS(HIDDEN) + row * outputs + left, sums + row * STRIP, sizeof(float) * width);
}

// Half of (the square of the sum, less the sum of the squares) is the sum over all pairs of fields.
INLINE void pairs_span(const Call *call, long span, bool back) {
    SIZES;
    EACH_ROW(row, span, B, F * E) {
        const float *vectors = FLOATS(VECTORS) + row * F * E, *values = FLOATS(VALUES) + row * F;
        Vec pairs = {0};
        EACH_VECTOR(at, n, E) {
            Vec total = {0};
            for (long field = 0; field < F; field++) {
                Vec own = values[field] * load(vectors + field * E + at, n);
                pairs += own * total, total += own;
            }
            for (long field = 0; back && field < F; field++) {
                Vec others = total - values[field] * load(vectors + field * E + at, n);
                store(FLOATS(DVECTORS) + (row * F + field) * E + at, n, FLOATS(DPAIRS)[row] * values[field] * others);
            }
        }
        if (!back) FLOATS(PAIRS)[row] = sum_of(pairs);
    }
}

static void pairs_forward(const Call *call, long span) { pairs_span(call, span, false); }
static void pairs_back(const Call *call, long span) { pairs_span(call, span, true); }

// vectors, ids, values, weight, bias -> hidden, pairs
KERNEL(mix_fields) {
    SIZES;
    if (!(call->shared = shared_scratch(F * (1 + B * (2 + E))))) return;
    parallel(F, find_distinct, call);
    parallel(CEIL_DIV(outputs, STRIP), hidden_strip, call);
    parallel(spans(B, F * E), pairs_forward, call);
}

// Equal ids read one row of the table, so the first of them may take the layer's gradient for all.
static void field_back(const Call *call, long field) {
    SIZES;
    find_distinct(call, field);
    Field f = field_at(call, field);
    long count = *f.count, strip = CEIL_DIV(STRIP * B / MAX(count, 1), STRIP) * STRIP;
    float *sums = count ? own_scratch(count * (strip + E)) : NULL, *dvectors = sums + count * strip;
    for (long left = 0; sums && left < outputs; left += strip) {
        long width = MIN(strip, outputs - left), corner = (left * F + field) * E;
        memset(sums, 0, sizeof(float) * count * width);
        for (long row = 0; row < B; row++) {
            float value = FLOATS(VALUES)[row * F + field], *own = sums + f.kinds[row] * width;
            const float *dhidden = FLOATS(DHIDDEN) + row * outputs + left;
            for (int line = 0; line < STRIP; line += 16) __builtin_prefetch(dhidden + 4 * outputs + line);
            EACH_VECTOR(at, n, width) add_to(own + at, n, value * load(dhidden + at, n));
        }
        multiply((Product){width, E, count, turned(sums, width), plain(f.vectors, E), FLOATS(DWEIGHT) + corner, F * E});
        multiply((Product){count, E, width, plain(sums, width), plain(FLOATS(WEIGHT) + corner, F * E), dvectors, E,
                           .add = left > 0});
    }
    for (long kind = 0; sums && kind < count; kind++)
        EACH_VECTOR(at, n, E)
            add_to(FLOATS(DVECTORS) + (f.firsts[kind] * F + field) * E + at, n, load(dvectors + kind * E + at, n));
}

// vectors, ids, values, weight, dhidden, dpairs -> dvectors, dweight
KERNEL(mix_fields_back) {
    SIZES;
    if (!(call->shared = shared_scratch(F * (1 + B * (2 + E))))) return;
    parallel(spans(B, F * E), pairs_back, call);
    parallel(F, field_back, call);
}

// What DeepFM makes of its fields' vectors: the first dense layer of the tower, and the second-order term.
//
// Shapes: vectors (B F, E), ids and values (B, F), weight (outputs, F E). Within a batch a field has few distinct ids,
// so the layer's product is taken once for each, and a row only adds up F of the results.
#include "kernel.h"

#define STRIP 64  // outputs at a time, which keeps the results in the second-level cache

typedef struct {
    Floats vectors;
    Ints ids;
    Floats values, weight, bias, hidden, pairs, dhidden, dpairs, dvectors, dweight;
    int32_t *fields;  // scratch
} Job;

#define SIZES                                                                     \
    long B = job->ids->shape[0], F = job->ids->shape[1], E = job->vectors->width, \
         outputs __attribute__((unused)) = job->weight->shape[0]

// A field's part of the shared scratch.
typedef struct {
    int32_t *count, *kinds, *firsts;  // how many distinct ids; which of them each row has; where each first stands
    float *vectors;
} Field;

static Field field_at(const Job *job, long field) {
    SIZES;
    (void)F;
    int32_t *start = job->fields + field * (1 + B * (2 + E));
    return (Field){start, start + 1, start + 1 + B, (float *)start + 1 + 2 * B};
}

static void find_distinct(const Job *job, long field) {
    SIZES;
    Field f = field_at(job, field);
    int bits = 65 - __builtin_clzl(B), count = *f.count = 0;
    int32_t *slots = (int32_t *)thread_scratch(1L << bits), *ids = job->ids->values + field;
    if (!slots) return;
    memset(slots, -1, sizeof(int32_t) << bits);
    for (long row = 0; row < B; row++) {
        uint64_t slot = ids[row * F] * 0x9E3779B97F4A7C15u >> (64 - bits);
        while (slots[slot] >= 0 && ids[f.firsts[slots[slot]] * F] != ids[row * F]) slot = (slot + 1) % (1L << bits);
        if (slots[slot] < 0) {
            memcpy(f.vectors + count * E, job->vectors->values + (row * F + field) * E, sizeof(float) * E);
            f.firsts[count] = row, slots[slot] = count++;
        }
        f.kinds[row] = slots[slot];
    }
    *f.count = count;
}

static void hidden_strip(const Job *job, long strip) {
    SIZES;
    long left = strip * STRIP, width = MIN(STRIP, outputs - left);
    float *sums = thread_scratch(2 * B * STRIP), *results = sums + B * STRIP;
    if (!sums) return;
    for (long row = 0; row < B; row++) memcpy(sums + row * STRIP, job->bias->values + left, sizeof(float) * width);
    for (long field = 0; field < F; field++) {
        Field f = field_at(job, field);
        if (!*f.count) return;
        multiply((Product){*f.count, width, E, plain(f.vectors, E),
                           transposed(job->weight->values + (left * F + field) * E, F * E), results, STRIP});
        for (long row = 0; row < B; row++) {
            float value = job->values->values[row * F + field], *kind_results = results + f.kinds[row] * STRIP;
            EACH_VECTOR(at, n, width) add_to(sums + row * STRIP + at, n, value * load(kind_results + at, n));
        }
    }
    for (long row = 0; row < B; row++)
        memcpy(job->hidden->values + row * outputs + left, sums + row * STRIP, sizeof(float) * width);
}

// Half of (the square of the sum, less the sum of the squares) is the sum over all pairs of fields.
INLINE void pairs_span(const Job *job, long span, bool back) {
    SIZES;
    EACH_ROW(row, span, B, F * E) {
        const float *vectors = job->vectors->values + row * F * E, *values = job->values->values + row * F;
        Vec pairs = {0};
        EACH_VECTOR(at, n, E) {
            Vec total = {0};
            for (long field = 0; field < F; field++) {
                Vec scaled = values[field] * load(vectors + field * E + at, n);
                pairs += scaled * total, total += scaled;
            }
            for (long field = 0; back && field < F; field++) {
                Vec others = total - values[field] * load(vectors + field * E + at, n);
                store(job->dvectors->values + (row * F + field) * E + at, n,
                      job->dpairs->values[row] * values[field] * others);
            }
        }
        if (!back) job->pairs->values[row] = sum_of(pairs);
    }
}

static void pairs_forward(const Job *job, long span) { pairs_span(job, span, false); }
static void pairs_back(const Job *job, long span) { pairs_span(job, span, true); }

static int32_t *scratch_for(Floats vectors, Ints ids) {
    return (int32_t *)shared_scratch(ids->width * (1 + ids->rows * (2 + vectors->width)));
}

KERNEL(mix_fields, Floats vectors, Ints ids, Floats values, Floats weight, Floats bias, Floats hidden, Floats pairs) {
    Job job = {vectors, ids, values, weight, bias, hidden, pairs, .fields = scratch_for(vectors, ids)};
    if (!job.fields) return;
    parallel(ids->width, find_distinct, &job);
    parallel(CEIL_DIV(weight->rows, STRIP), hidden_strip, &job);
    parallel(spans(ids->rows, weight->width), pairs_forward, &job);
}

// Equal ids read one row of the table, so the first of them may take the layer's gradient for all.
static void field_back(const Job *job, long field) {
    SIZES;
    find_distinct(job, field);
    Field f = field_at(job, field);
    long count = *f.count, strip = CEIL_DIV(STRIP * B / MAX(count, 1), STRIP) * STRIP;
    float *sums = count ? thread_scratch(count * (strip + E)) : NULL, *dvectors = sums + count * strip;
    for (long left = 0; sums && left < outputs; left += strip) {
        long width = MIN(strip, outputs - left), corner = (left * F + field) * E;
        memset(sums, 0, sizeof(float) * count * width);
        for (long row = 0; row < B; row++) {
            float value = job->values->values[row * F + field], *kind_sums = sums + f.kinds[row] * width;
            const float *dhidden = job->dhidden->values + row * outputs + left;
            for (int line = 0; line < STRIP; line += 16) __builtin_prefetch(dhidden + 4 * outputs + line);
            EACH_VECTOR(at, n, width) add_to(kind_sums + at, n, value * load(dhidden + at, n));
        }
        multiply((Product){width, E, count, transposed(sums, width), plain(f.vectors, E), job->dweight->values + corner,
                           F * E});
        multiply((Product){count, E, width, plain(sums, width), plain(job->weight->values + corner, F * E), dvectors, E,
                           .add = left > 0});
    }
    for (long kind = 0; sums && kind < count; kind++)
        EACH_VECTOR(at, n, E)
            add_to(job->dvectors->values + (f.firsts[kind] * F + field) * E + at, n, load(dvectors + kind * E + at, n));
}

KERNEL(mix_fields_back, Floats vectors, Ints ids, Floats values, Floats weight, Floats dhidden, Floats dpairs,
       Floats dvectors, Floats dweight, Floats dbias) {
    Job job = {vectors, ids, values, weight, .dhidden = dhidden, dpairs, dvectors, dweight, scratch_for(vectors, ids)};
    if (!job.fields) return;
    parallel(spans(ids->rows, weight->width), pairs_back, &job);
    parallel(ids->width, field_back, &job);
    sum_rows(dhidden->values, dhidden->rows, dhidden->width, dbias->values);
}

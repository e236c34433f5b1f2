// Two tensors of one shape joined value by value, with dropout in the same pass.
#include "dropout.h"

typedef struct {
    Floats values, other, result;
    Dropout dropout;
    Floats dvalues, dother;  // on the way back, when `result` holds its gradient
} Job;

#define EACH_VECTOR_OF_SPAN(at, n, span, size) \
    for (long at = (span) * SPAN_VALUES, n = MIN((size) - at, SPAN_VALUES); n > 0; at += LANES, n -= LANES)

static void add_span(const Job *job, long span) {
    Dropout dropout = job->dropout;
    const float *values = job->values->values, *change = job->other->values;
    float *sums = job->result->values;
    EACH_VECTOR_OF_SPAN(at, n, span, job->values->size) {
        volatile Vec kept = dropped(&dropout, at, load(change + at, n));  // rounded before the sum, as in the fallback
        store(sums + at, n, load(values + at, n) + kept);
    }
}

static void multiply_span(const Job *job, long span) {
    Dropout dropout = job->dropout;
    const float *values = job->values->values, *gates = job->other->values;
    float *products = job->result->values;
    EACH_VECTOR_OF_SPAN(at, n, span, job->values->size)
    store(products + at, n, dropped(&dropout, at, load(values + at, n) * load(gates + at, n)));
}

static void multiply_back_span(const Job *job, long span) {
    Dropout dropout = job->dropout;
    const float *values = job->values->values, *gates = job->other->values, *dproducts = job->result->values;
    float *dvalues = job->dvalues->values, *dgates = job->dother->values;
    EACH_VECTOR_OF_SPAN(at, n, span, job->values->size) {
        Vec gradient = dropped(&dropout, at, load(dproducts + at, n));
        store(dvalues + at, n, gradient * load(gates + at, n)), store(dgates + at, n, gradient * load(values + at, n));
    }
}

static void each_span(Job job, void (*task)(const Job *, long)) {
    parallel(CEIL_DIV(job.values->size, SPAN_VALUES), task, &job);
}

KERNEL(add_dropped, Floats values, Floats change, Longs key, Longs layer, Floats sums) {
    each_span((Job){values, change, sums, dropout_of(key, layer)}, add_span);
}

KERNEL(apply_gates, Floats values, Floats gates, Longs key, Longs layer, Floats products) {
    each_span((Job){values, gates, products, dropout_of(key, layer)}, multiply_span);
}

KERNEL(apply_gates_back, Floats values, Floats gates, Longs key, Longs layer, Floats dproducts, Floats dvalues,
       Floats dgates) {
    each_span((Job){values, gates, dproducts, dropout_of(key, layer), dvalues, dgates}, multiply_back_span);
}

typedef struct {
    Floats change, gains, result;  // on the way back, `result` holds its gradient
    Dropout dropout;
    Floats values, dchange;
    float *dgains;  // each span's part
} Scaled;

static void add_scaled_span(const Scaled *job, long span) {
    Dropout dropout = job->dropout;
    const long width = job->gains->size;
    const float *values = job->values->values, *change = job->change->values, *gains = job->gains->values;
    float *sums = job->result->values;
    EACH_ROW(row, span, job->change->rows, width)
        EACH_VECTOR(at, n, width) {
            long place = row * width + at;
            Vec kept = dropped(&dropout, place, load(change + place, n) * load(gains + at, n));
            store(sums + place, n, load(values + place, n) + kept);
        }
}

static void add_scaled_back_span(const Scaled *job, long span) {
    Dropout dropout = job->dropout;
    const long width = job->gains->size;
    const float *dsums = job->result->values, *change = job->change->values, *gains = job->gains->values;
    float *dchange = job->dchange->values, *dgains = memset(job->dgains + span * width, 0, sizeof(float) * width);
    EACH_ROW(row, span, job->change->rows, width)
        EACH_VECTOR(at, n, width) {
            long place = row * width + at;
            Vec gradient = dropped(&dropout, place, load(dsums + place, n));
            store(dchange + place, n, gradient * load(gains + at, n));
            add_to(dgains + at, n, gradient * load(change + place, n));
        }
}

KERNEL(add_scaled, Floats values, Floats change, Floats gains, Longs key, Longs layer, Floats sums) {
    Scaled job = {change, gains, sums, dropout_of(key, layer), values};
    parallel(spans(change->rows, gains->size), add_scaled_span, &job);
}

KERNEL(add_scaled_back, Floats change, Floats gains, Longs key, Longs layer, Floats dsums, Floats dchange,
       Floats dgains) {
    long count = spans(change->rows, gains->size);
    Scaled job = {
        change, gains, dsums, dropout_of(key, layer), .dchange = dchange, shared_scratch(count * gains->size)};
    if (!job.dgains) return;
    parallel(count, add_scaled_back_span, &job);
    sum_rows(job.dgains, count, gains->size, dgains->values);
}

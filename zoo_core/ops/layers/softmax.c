// The softmax and its logarithm along any axis. A tensor is seen as (outer, length of the axis, inner).
//
// With an inner size of 1 a vector runs along the axis. Otherwise each lane of a vector has a softmax to itself.
#include "kernel.h"

typedef struct {
    const float *in, *dy;  // on the way back `in` is y
    float *out;
    bool logarithm;
    long length, inner, strips;
} Job;

// Each of these computes one strip: a row, or up to LANES columns whose values lie `inner` apart.
INLINE void forward_row(const Job *job, const float *x, float *y) {
    long length = job->length;
    float largest = row_largest(x, length);
    Vec sum = {0};
    EACH_VECTOR(at, n, length) {
        Vec term = exponential(load(x + at, n) - largest);
        store(y + at, n, term), sum += only(first_lanes(n), term);
    }
    if (job->logarithm) {
        float logarithm = logf(sum_of(sum));
        EACH_VECTOR(at, n, length) store(y + at, n, load(x + at, n) - largest - logarithm);
    } else {
        float share = 1 / sum_of(sum);
        EACH_VECTOR(at, n, length) store(y + at, n, load(y + at, n) * share);
    }
}

INLINE void forward_columns(const Job *job, const float *x, float *y, long n) {
    long inner = job->inner, end = job->length * inner;
    Vec largest = splat(-INFINITY), sum = {0};
    for (long at = 0; at < end; at += inner) largest = at_least(load(x + at, n), largest);
    for (long at = 0; at < end; at += inner) {
        Vec term = exponential(load(x + at, n) - largest);
        store(y + at, n, term), sum += term;
    }
    if (job->logarithm) {
        for (int lane = 0; lane < LANES; lane++) sum[lane] = logf(sum[lane]);
        for (long at = 0; at < end; at += inner) store(y + at, n, load(x + at, n) - largest - sum);
    } else {
        Vec share = 1.f / sum;
        for (long at = 0; at < end; at += inner) store(y + at, n, load(y + at, n) * share);
    }
}

// For both functions, dx = term - share * (the sum of the terms).
INLINE Vec term_of(const Job *job, Vec y, Vec dy) { return job->logarithm ? dy : y * dy; }
INLINE Vec share_of(const Job *job, Vec y) { return job->logarithm ? exponential(y) : y; }

INLINE void back_row(const Job *job, const float *y, const float *dy, float *dx) {
    Vec sum = {0};
    EACH_VECTOR(at, n, job->length) {
        Vec term = term_of(job, load(y + at, n), load(dy + at, n));
        store(dx + at, n, term), sum += only(first_lanes(n), term);
    }
    float total = sum_of(sum);
    EACH_VECTOR(at, n, job->length) store(dx + at, n, load(dx + at, n) - share_of(job, load(y + at, n)) * total);
}

INLINE void back_columns(const Job *job, const float *y, const float *dy, float *dx, long n) {
    long inner = job->inner, end = job->length * inner;
    Vec sum = {0};
    for (long at = 0; at < end; at += inner) {
        Vec term = term_of(job, load(y + at, n), load(dy + at, n));
        store(dx + at, n, term), sum += term;
    }
    for (long at = 0; at < end; at += inner) store(dx + at, n, load(dx + at, n) - share_of(job, load(y + at, n)) * sum);
}

static long strip_size(const Job *job) { return job->length * MIN(job->inner, LANES); }

static void softmax_span(const Job *given, long span) {
    const Job job = *given;
    long across = CEIL_DIV(job.inner, LANES);
    EACH_ROW(strip, span, job.strips, strip_size(&job)) {
        if (job.inner == 1) {
            long first = strip * job.length;
            if (job.dy) back_row(&job, job.in + first, job.dy + first, job.out + first);
            else forward_row(&job, job.in + first, job.out + first);
        } else {
            long column = strip % across * LANES, first = strip / across * job.length * job.inner + column;
            if (job.dy) back_columns(&job, job.in + first, job.dy + first, job.out + first, job.inner - column);
            else forward_columns(&job, job.in + first, job.out + first, job.inner - column);
        }
    }
}

// The settings are the axis, which is not negative, and whether to take the logarithm.
static void run(Floats in, Ints settings, const float *dy, Floats out) {
    long axis = settings->values[0], outer = 1, length = in->shape[axis];
    for (long before = 0; before < axis; before++) outer *= in->shape[before];
    long inner = in->size / outer / length;
    Job job = {in->values, dy, out->values, settings->values[1], length, inner, outer * CEIL_DIV(inner, LANES)};
    parallel(spans(job.strips, strip_size(&job)), softmax_span, &job);
}

KERNEL(softmax, Floats x, Ints settings, Floats y) { run(x, settings, NULL, y); }

KERNEL(softmax_back, Floats y, Ints settings, Floats dy, Floats dx) { run(y, settings, dy->values, dx); }

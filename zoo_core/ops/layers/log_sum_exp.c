// For each row, the logarithm of the sum of its exponentials: what a softmax's cross-entropy needs of all the logits.
#include "kernel.h"

typedef struct {
    Floats logits, total, dtotal, dlogits;
} Job;

static void forward_span(const Job *job, long span) {
    long rows = job->logits->rows, width = job->logits->width;
    EACH_ROW(row, span, rows, width) {
        const float *logits = job->logits->values + row * width;
        float largest = row_largest(logits, width);
        Vec total = {0};
        EACH_VECTOR(at, n, width) total += only(first_lanes(n), exponential(load(logits + at, n) - largest));
        job->total->values[row] = largest + logf(sum_of(total));
    }
}

KERNEL(log_sum_exp, Floats logits, Floats total) {
    Job job = {logits, total};
    parallel(spans(logits->rows, logits->width), forward_span, &job);
}

static void back_span(const Job *job, long span) {
    long rows = job->logits->rows, width = job->logits->width;
    EACH_ROW(row, span, rows, width) {
        const float *logits = job->logits->values + row * width;
        float *dlogits = job->dlogits->values + row * width, total = job->total->values[row],
              dtotal = job->dtotal->values[row];
        EACH_VECTOR(at, n, width) store(dlogits + at, n, exponential(load(logits + at, n) - total) * dtotal);
    }
}

KERNEL(log_sum_exp_back, Floats logits, Floats total, Floats dtotal, Floats dlogits) {
    Job job = {logits, total, dtotal, dlogits};
    parallel(spans(logits->rows, logits->width), back_span, &job);
}

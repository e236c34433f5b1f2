// The log-probabilities of words, from their logits.
#include "kernel.h"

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

// For each row, the logarithm of the sum of its exponentials: what a softmax's cross-entropy needs of all the logits.
#include "kernel.h"

static void forward_span(const Call *call, long span) {
    long rows = ROWS(0), width = WIDTH(0);
    EACH_ROW(row, span, rows, width) {
        const float *logits = FLOATS(0) + row * width;
        float largest = row_largest(logits, width);
        Vec total = {0};
        EACH_VECTOR(at, n, width) total += only(first_lanes(n), exponential(load(logits + at, n) - largest));
        FLOATS(1)[row] = largest + logf(sum_of(total));
    }
}

// logits -> total
KERNEL(log_sum_exp) { parallel(spans(ROWS(0), WIDTH(0)), forward_span, call); }

static void back_span(const Call *call, long span) {
    long rows = ROWS(0), width = WIDTH(0);
    EACH_ROW(row, span, rows, width) {
        const float *logits = FLOATS(0) + row * width, total = FLOATS(1)[row], dtotal = FLOATS(2)[row];
        float *dlogits = FLOATS(3) + row * width;
        EACH_VECTOR(at, n, width) store(dlogits + at, n, exponential(load(logits + at, n) - total) * dtotal);
    }
}

// logits, total, dtotal -> dlogits
KERNEL(log_sum_exp_back) { parallel(spans(ROWS(0), WIDTH(0)), back_span, call); }

// RMSNorm over the last axis. The way back works each row's root mean square out again.
#include "kernel.h"

typedef struct {
    Floats x, scale, eps, y;  // on the way back, `y` holds its gradient
    Floats dx;
    float *sums;  // each span's part of dscale
} Job;

INLINE float inverse_root(const float *x, long width, float eps) {
    Vec squares = {0};
    EACH_VECTOR(at, n, width) squares += load(x + at, n) * load(x + at, n);
    return 1 / sqrtf(sum_of(squares) / width + eps);
}

static void norm_span(const Job *job, long span) {
    long width = job->x->width;
    const float *scale = job->scale->values;
    EACH_ROW(row, span, job->x->rows, width) {
        const float *x = job->x->values + row * width;
        float *y = job->y->values + row * width, inverse = inverse_root(x, width, *job->eps->values);
        EACH_VECTOR(at, n, width) store(y + at, n, load(x + at, n) * inverse * load(scale + at, n));
    }
}

KERNEL(rms_norm, Floats x, Floats scale, Floats eps, Floats y) {
    parallel(spans(x->rows, x->width), norm_span, (&(Job){x, scale, eps, y}));
}

static void back_span(const Job *job, long span) {
    long width = job->x->width;
    const float *scale = job->scale->values;
    float *dscale = memset(job->sums + span * width, 0, sizeof(float) * width);
    EACH_ROW(row, span, job->x->rows, width) {
        const float *x = job->x->values + row * width, *dy = job->y->values + row * width;
        float *dx = job->dx->values + row * width, inverse = inverse_root(x, width, *job->eps->values);
        Vec along = {0};
        EACH_VECTOR(at, n, width) {
            Vec share = load(dy + at, n) * load(x + at, n) * inverse;
            add_to(dscale + at, n, share), along += share * load(scale + at, n);
        }
        float slope = sum_of(along) / width * inverse;
        EACH_VECTOR(at, n, width)
            store(dx + at, n, (load(dy + at, n) * load(scale + at, n) - load(x + at, n) * slope) * inverse);
    }
}

KERNEL(rms_norm_back, Floats x, Floats scale, Floats eps, Floats dy, Floats dx, Floats dscale) {
    long count = spans(x->rows, x->width);
    Job job = {x, scale, eps, dy, dx, shared_scratch(count * x->width)};
    if (!job.sums) return;
    parallel(count, back_span, &job);
    sum_rows(job.sums, count, x->width, dscale->values);
}

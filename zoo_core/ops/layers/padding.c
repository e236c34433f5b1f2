// Pads any axes of a tensor. `amounts` is (axes, 2): what comes before and after each. A negative one cuts.
#include "nchw.h"

typedef enum { CONSTANT, REFLECT, SYMMETRIC, EDGE, CIRCULAR } Mode;  // mirrored in padding.py

typedef struct {
    Floats x, y;  // or their gradients
    Ints amounts;
    Mode mode;
    float value;
    bool back;
    long first, parts;  // the first axis that is padded or else the last, and how many parts the axes before it make
} Job;

// The place in x that a place beyond its ends repeats, or -1.
INLINE long source(Mode mode, long at, long size) {
    if (at >= 0 && at < size) return at;
    if (mode == CONSTANT) return -1;
    if (mode == EDGE) return at < 0 ? 0 : size - 1;
    if (mode == CIRCULAR) return at < 0 ? at + size : at - size;
    return at < 0 ? -at - (mode == SYMMETRIC) : 2 * size - at - 1 - (mode == REFLECT);
}

static void pad_line(const Job *job, float *x, float *y) {
    long before = job->amounts->values[job->amounts->size - 2], size = job->x->width, width = job->y->width;
    long low = MIN(MAX(before, 0), width), high = MAX(low, MIN(before + size, width));
    if (job->back) EACH_VECTOR(at, n, high - low) add_to(x + low - before + at, n, load(y + low + at, n));
    else EACH_VECTOR(at, n, high - low) store(y + low + at, n, load(x + low - before + at, n));
    for (long at = low ? 0 : high; at < width; at = at + 1 == low ? high : at + 1) {
        long from = source(job->mode, at - before, size);
        if (!job->back) y[at] = from < 0 ? job->value : x[from];
        else if (from >= 0) x[from] += y[at];
    }
}

// x and y hold the axes from `axis` on, and that many values.
static void pad_axis(const Job *job, long axis, float *x, long x_size, float *y, long y_size) {
    if (axis == job->amounts->rows - 1) {
        pad_line(job, x, y);
        return;
    }
    long size = job->x->shape[axis], count = job->y->shape[axis];
    x_size /= size, y_size /= count;
    for (long at = 0; at < count; at++, y += y_size) {
        long from = source(job->mode, at - job->amounts->values[2 * axis], size);
        if (from >= 0) pad_axis(job, axis + 1, x + from * x_size, x_size, y, y_size);
        else if (!job->back) fill(y, y_size, job->value);
    }
}

static void pad_span(const Job *job, long span) {
    long x_size = job->x->size / job->parts, y_size = job->y->size / job->parts;
    EACH_ROW(part, span, job->parts, y_size) {
        if (job->back) fill(job->x->values + part * x_size, x_size, 0);
        pad_axis(job, job->first, job->x->values + part * x_size, x_size, job->y->values + part * y_size, y_size);
    }
}

static void pad_parts(Job job) {
    const int32_t *amounts = job.amounts->values;
    for (job.parts = 1; job.first < job.amounts->rows - 1 && !amounts[0] && !amounts[1]; amounts += 2)
        job.parts *= job.x->shape[job.first++];
    parallel(spans(job.parts, job.y->size / job.parts), pad_span, &job);
}

KERNEL(pad, Floats x, Floats value, Ints amounts, Ints mode, Floats y) {
    pad_parts((Job){x, y, amounts, *mode->values, *value->values});
}

KERNEL(pad_back, Floats x, Ints amounts, Ints mode, Floats dy, Floats dx) {
    pad_parts((Job){dx, dy, amounts, *mode->values, .back = true});
}

// The small kernels that only converted cells of mindspore.nn need: rectifiers, softmax and an embedding's gradient.
#include "kernel.h"

#define CHUNK 16384

typedef struct {
    Floats in, dy, out;  // on the way back `in` is y, so that x need not be kept
    float leak, ceiling;
} Job;

static void rectify_chunk(const Job *job, long chunk) {
    const float *in = job->in->values + chunk * CHUNK, *dy = job->dy ? job->dy->values + chunk * CHUNK : NULL;
    float *out = job->out->values + chunk * CHUNK, leak = job->leak, ceiling = job->ceiling;
    EACH_VECTOR(at, n, MIN(CHUNK, job->in->size - chunk * CHUNK)) {
        Vec input = load(in + at, n),
            passed = dy ? only(input < ceiling, load(dy + at, n)) : at_most(input, splat(ceiling));
        store(out + at, n, pick(input <= 0.f, leak ? passed * leak : splat(0), passed));
    }
}

// The settings are the slope below 0, which is not negative, and the largest output.
KERNEL(rectify, Floats x, Floats settings, Floats y) {
    parallel(CEIL_DIV(x->size, CHUNK), rectify_chunk, (&(Job){x, NULL, y, settings->values[0], settings->values[1]}));
}

KERNEL(rectify_back, Floats y, Floats settings, Floats dy, Floats dx) {
    parallel(CEIL_DIV(y->size, CHUNK), rectify_chunk, (&(Job){y, dy, dx, settings->values[0], settings->values[1]}));
}

static void softmax_span(const Job *job, long span) {
    long width = job->in->width;
    EACH_ROW(row, span, job->in->rows, width) {
        const float *in = job->in->values + row * width, *dy = job->dy ? job->dy->values + row * width : NULL;
        float *out = job->out->values + row * width, largest = dy ? 0 : row_largest(in, width);
        Vec sum = {0};
        EACH_VECTOR(at, n, width) {
            Vec term = dy ? load(in + at, n) * load(dy + at, n) : exponential(load(in + at, n) - largest);
            store(out + at, n, term), sum += only(first_lanes(n), term);
        }
        float total = sum_of(sum), share = 1 / total;
        EACH_VECTOR(at, n, width)
            store(out + at, n, dy ? load(out + at, n) - load(in + at, n) * total : load(out + at, n) * share);
    }
}

KERNEL(softmax, Floats x, Floats y) { parallel(spans(x->rows, x->width), softmax_span, (&(Job){x, NULL, y})); }

KERNEL(softmax_back, Floats y, Floats dy, Floats dx) {
    parallel(spans(y->rows, y->width), softmax_span, (&(Job){y, dy, dx}));
}

KERNEL(embed, Ints ids, Floats table, Floats rows) {
    long width = table->width;
    if (!are_below(ids->values, ids->size, table->rows)) return;
    for (long at = 0; at < ids->size; at++)
        memcpy(rows->values + at * width, table->values + ids->values[at] * width, sizeof(float) * width);
}

KERNEL(embed_back, Ints ids, Floats table, Floats drows, Floats dtable) {
    long width = table->width;
    memset(dtable->values, 0, sizeof(float) * dtable->size);
    for (long row = 0; row < ids->size; row++)
        EACH_VECTOR(at, n, width)
            add_to(dtable->values + ids->values[row] * width + at, n, load(drows->values + row * width + at, n));
}

// LayerNorm over the last axis: of x alone, or of x plus a change that passes through dropout.
#include "dropout.h"

// Turns `unit` from the values into their standard scores. Returns 1 over their deviation.
INLINE float normalise(const Call *call, float *unit, float *y, long width) {
    const float *scale = FLOATS(1), *shift = FLOATS(2);
    Vec total = {0}, squares = {0};
    EACH_VECTOR(at, n, width) total += load(unit + at, n);
    float mean = sum_of(total) / width;
    EACH_VECTOR(at, n, width) {
        Vec centred = only(first_lanes(n), load(unit + at, n) - mean);
        squares += centred * centred;
    }
    float inverse = 1 / sqrtf(sum_of(squares) / width + *FLOATS(3));
    EACH_VECTOR(at, n, width) {
        Vec standard = (load(unit + at, n) - mean) * inverse;
        store(unit + at, n, standard);
        store(y + at, n, standard * load(scale + at, n) + load(shift + at, n));
    }
    return inverse;
}

static void norm_span(const Call *call, long span) {
    long rows = ROWS(0), width = WIDTH(0);
    EACH_ROW(row, span, rows, width) {
        memcpy(FLOATS(5) + row * width, FLOATS(0) + row * width, sizeof(float) * width);
        FLOATS(6)[row] = normalise(call, FLOATS(5) + row * width, FLOATS(4) + row * width, width);
    }
}

// x, scale, shift, eps -> y, unit, inverse
KERNEL(layer_norm) { parallel(spans(ROWS(0), WIDTH(0)), norm_span, call); }

static void add_norm_span(const Call *call, long span) {
    long rows = ROWS(0), width = WIDTH(0);
    Dropout dropout = dropout_at(call, 5);
    const float *x = FLOATS(0), *change = FLOATS(4);
    float *unit = FLOATS(8);
    EACH_ROW(row, span, rows, width) {
        EACH_VECTOR(at, n, width) {
            long place = row * width + at;
            store(unit + place, n, load(x + place, n) + dropped(&dropout, place, load(change + place, n)));
        }
        FLOATS(9)[row] = normalise(call, unit + row * width, FLOATS(7) + row * width, width);
    }
}

// x, scale, shift, eps, change, key, layer -> y, unit, inverse
KERNEL(add_layer_norm) { parallel(spans(ROWS(0), WIDTH(0)), add_norm_span, call); }

INLINE void back_span(const Call *call, long span, float *dx, float *dchange, Dropout dropout) {
    long rows = ROWS(0), width = WIDTH(0);
    const float *scale = FLOATS(3);
    float *dscale = call->shared + span * width, *dshift = dscale + spans(rows, width) * width;
    memset(dscale, 0, sizeof(float) * width), memset(dshift, 0, sizeof(float) * width);
    EACH_ROW(row, span, rows, width) {
        const float *dy = FLOATS(0) + row * width, *unit = FLOATS(1) + row * width;
        Vec total = {0}, along = {0};
        EACH_VECTOR(at, n, width) {
            Vec own = load(dy + at, n), standard = load(unit + at, n), scaled = own * load(scale + at, n);
            total += scaled, along += scaled * standard;
            add_to(dscale + at, n, own * standard), add_to(dshift + at, n, own);
        }
        float mean = sum_of(total) / width, slope = sum_of(along) / width, inverse = FLOATS(2)[row];
        EACH_VECTOR(at, n, width) {
            Vec gradient = (load(dy + at, n) * load(scale + at, n) - mean - load(unit + at, n) * slope) * inverse;
            store(dx + row * width + at, n, gradient);
            if (dchange) store(dchange + row * width + at, n, dropped(&dropout, row * width + at, gradient));
        }
    }
}

static void back(Call *call, void (*task)(const Call *, long), float *dscale, float *dshift) {
    long width = WIDTH(0), count = spans(ROWS(0), width);
    if (!(call->shared = shared_scratch(2 * count * width))) return;
    parallel(count, task, call);
    sum_rows(call->shared, count, width, dscale), sum_rows(call->shared + count * width, count, width, dshift);
}

static void norm_back_span(const Call *call, long span) { back_span(call, span, FLOATS(4), NULL, (Dropout){0}); }

// dy, unit, inverse, scale -> dx, dscale, dshift
KERNEL(layer_norm_back) { back(call, norm_back_span, FLOATS(5), FLOATS(6)); }

static void add_norm_back_span(const Call *call, long span) {
    back_span(call, span, FLOATS(6), FLOATS(9), dropout_at(call, 4));
}

// dy, unit, inverse, scale, key, layer -> dx, dscale, dshift, dchange
KERNEL(add_layer_norm_back) { back(call, add_norm_back_span, FLOATS(7), FLOATS(8)); }

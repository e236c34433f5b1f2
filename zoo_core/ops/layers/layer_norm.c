// LayerNorm over the last axes, which the scale has too: of x alone, or of x plus a change that passes through dropout.
//
// For the way back it keeps `unit`, the standard scores, and `inverse`, 1 over each row's deviation.
#include "dropout.h"

typedef struct {
    Floats x, scale, shift, eps, y;
    Floats unit, inverse, change, mean, variance;  // each may be NULL
    Dropout dropout;
} Forward;

INLINE void normalise(const Forward *job, long row, const float *values) {
    long width = job->scale->size;
    const float *scale = job->scale->values, *shift = job->shift->values;
    float *unit = job->unit ? job->unit->values + row * width : NULL, *y = job->y->values + row * width;
    Vec total = {0}, squares = {0};
    EACH_VECTOR(at, n, width) total += load(values + at, n);
    float mean = sum_of(total) / width;
    EACH_VECTOR(at, n, width) {
        Vec centred = only(first_lanes(n), load(values + at, n) - mean);
        squares += centred * centred;
    }
    float variance = sum_of(squares) / width, inverse = 1 / sqrtf(variance + *job->eps->values);
    if (job->inverse) job->inverse->values[row] = inverse;
    if (job->mean) job->mean->values[row] = mean, job->variance->values[row] = variance;
    EACH_VECTOR(at, n, width) {
        Vec standard = (load(values + at, n) - mean) * inverse;
        if (unit) store(unit + at, n, standard);
        store(y + at, n, standard * load(scale + at, n) + load(shift + at, n));
    }
}

static void norm_span(const Forward *job, long span) {
    long width = job->scale->size, rows = job->x->size / width;
    EACH_ROW(row, span, rows, width) normalise(job, row, job->x->values + row * width);
}

static void add_norm_span(const Forward *job, long span) {
    long width = job->scale->size, rows = job->x->size / width;
    Dropout dropout = job->dropout;
    const float *x = job->x->values, *change = job->change->values;
    float *sums = job->y->values;
    EACH_ROW(row, span, rows, width) {
        EACH_VECTOR(at, n, width) {
            long place = row * width + at;
            store(sums + place, n, load(x + place, n) + dropped(&dropout, place, load(change + place, n)));
        }
        normalise(job, row, sums + row * width);
    }
}

static void forward(Forward job) {
    long width = job.scale->size;
    parallel(spans(job.x->size / width, width), (job.change ? add_norm_span : norm_span), &job);
}

KERNEL(layer_norm, Floats x, Floats scale, Floats shift, Floats eps, Floats y, Floats unit, Floats inverse) {
    forward((Forward){x, scale, shift, eps, y, unit, inverse});
}

KERNEL(layer_norm_alone, Floats x, Floats scale, Floats shift, Floats eps, Floats y) {
    forward((Forward){x, scale, shift, eps, y});
}

KERNEL(layer_norm_with_moments, Floats x, Floats scale, Floats shift, Floats eps, Floats y, Floats mean,
       Floats variance) {
    forward((Forward){x, scale, shift, eps, y, .mean = mean, variance});
}

KERNEL(add_layer_norm, Floats x, Floats scale, Floats shift, Floats eps, Floats change, Longs key, Longs layer,
       Floats y, Floats unit, Floats inverse) {
    forward((Forward){x, scale, shift, eps, y, unit, inverse, change, .dropout = dropout_of(key, layer)});
}

KERNEL(add_layer_norm_alone, Floats x, Floats scale, Floats shift, Floats eps, Floats change, Longs key, Longs layer,
       Floats y) {
    forward((Forward){x, scale, shift, eps, y, .change = change, .dropout = dropout_of(key, layer)});
}

typedef struct {
    Floats dy, unit, inverse, scale, dx, dchange;
    Dropout dropout;
    float *sums;  // each span's part of dscale, and then each span's part of dshift
} Backward;

static void back_span(const Backward *job, long span) {
    long width = job->scale->size, rows = job->dy->size / width;
    Dropout dropout = job->dropout;
    const float *scale = job->scale->values;
    float *dx = job->dx->values, *dchange = job->dchange ? job->dchange->values : NULL;
    float *dscale = job->sums + span * width, *dshift = dscale + spans(rows, width) * width;
    memset(dscale, 0, sizeof(float) * width), memset(dshift, 0, sizeof(float) * width);
    EACH_ROW(row, span, rows, width) {
        const float *dy = job->dy->values + row * width, *unit = job->unit->values + row * width;
        Vec total = {0}, along = {0};
        EACH_VECTOR(at, n, width) {
            Vec gradient = load(dy + at, n), standard = load(unit + at, n), scaled = gradient * load(scale + at, n);
            total += scaled, along += scaled * standard;
            add_to(dscale + at, n, gradient * standard), add_to(dshift + at, n, gradient);
        }
        float mean = sum_of(total) / width, slope = sum_of(along) / width, inverse = job->inverse->values[row];
        EACH_VECTOR(at, n, width) {
            Vec gradient = (load(dy + at, n) * load(scale + at, n) - mean - load(unit + at, n) * slope) * inverse;
            store(dx + row * width + at, n, gradient);
            if (dchange) store(dchange + row * width + at, n, dropped(&dropout, row * width + at, gradient));
        }
    }
}

static void back(Backward job, Floats dscale, Floats dshift) {
    long width = job.scale->size, count = spans(job.dy->size / width, width);
    if (!(job.sums = shared_scratch(2 * count * width))) return;
    parallel(count, back_span, &job);
    sum_rows(job.sums, count, width, dscale->values), sum_rows(job.sums + count * width, count, width, dshift->values);
}

KERNEL(layer_norm_back, Floats dy, Floats unit, Floats inverse, Floats scale, Floats dx, Floats dscale, Floats dshift) {
    back((Backward){dy, unit, inverse, scale, dx}, dscale, dshift);
}

KERNEL(add_layer_norm_back, Floats dy, Floats unit, Floats inverse, Floats scale, Longs key, Longs layer, Floats dx,
       Floats dscale, Floats dshift, Floats dchange) {
    back((Backward){dy, unit, inverse, scale, dx, dchange, dropout_of(key, layer)}, dscale, dshift);
}

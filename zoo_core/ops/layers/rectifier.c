// Activations that pass what is above 0, and take a setting or a weight for what is below: ReLU, ELU and PReLU.
#include "kernel.h"

#define CHUNK 16384

typedef struct {
    Floats in, settings, dy, out;
} Job;

// On the way back `in` is y, so that x need not be kept.
static void rectify_chunk(const Job *job, long chunk) {
    const float *in = job->in->values + chunk * CHUNK, *dy = job->dy ? job->dy->values + chunk * CHUNK : NULL;
    float *out = job->out->values + chunk * CHUNK, leak = job->settings->values[0], ceiling = job->settings->values[1];
    EACH_VECTOR(at, n, MIN(CHUNK, job->in->size - chunk * CHUNK)) {
        Vec input = load(in + at, n),
            passed = dy ? only(input < ceiling, load(dy + at, n)) : at_most(input, splat(ceiling));
        store(out + at, n, pick(input <= 0.f, leak ? passed * leak : splat(0), passed));
    }
}

// The settings are the slope below 0, which is not negative, and the largest output.
KERNEL(rectify, Floats x, Floats settings, Floats y) {
    parallel(CEIL_DIV(x->size, CHUNK), rectify_chunk, (&(Job){x, settings, NULL, y}));
}

KERNEL(rectify_back, Floats y, Floats settings, Floats dy, Floats dx) {
    parallel(CEIL_DIV(y->size, CHUNK), rectify_chunk, (&(Job){y, settings, dy, dx}));
}

static void elu_chunk(const Job *job, long chunk) {
    const float *in = job->in->values + chunk * CHUNK, *dy = job->dy ? job->dy->values + chunk * CHUNK : NULL;
    float *out = job->out->values + chunk * CHUNK, alpha = *job->settings->values;
    EACH_VECTOR(at, n, MIN(CHUNK, job->in->size - chunk * CHUNK)) {
        Vec x = load(in + at, n), power = exponential(x);
        if (dy) store(out + at, n, pick(x > 0.f, splat(1), alpha * power) * load(dy + at, n));
        else store(out + at, n, pick(x > 0.f, x, alpha * (power - 1.f)));
    }
}

KERNEL(elu, Floats x, Floats alpha, Floats y) {
    parallel(CEIL_DIV(x->size, CHUNK), elu_chunk, (&(Job){x, alpha, NULL, y}));
}

KERNEL(elu_back, Floats x, Floats alpha, Floats dy, Floats dx) {
    parallel(CEIL_DIV(x->size, CHUNK), elu_chunk, (&(Job){x, alpha, dy, dx}));
}

// x is cut into lines. A line lies within one channel, or else runs `across` the channels, as a row of (N, C) does.
typedef struct {
    Floats x, slopes, dy, out;
    long lines, length;
    bool across;
    float *sums;  // each span's part of dslopes
} Sloped;

static Sloped in_lines(Floats x, Floats slopes, Floats dy, Floats out) {
    long channels = slopes->size, plane = channels == 1 ? x->width : x->size / x->shape[0] / channels;
    long length = plane == 1 ? channels : plane;
    return (Sloped){x, slopes, dy, out, x->size / length, length, plane == 1};
}

static void prelu_span(const Sloped *job, long span) {
    long channels = job->slopes->size, length = job->length;
    const float *slopes = job->slopes->values;
    float *sums = job->dy ? memset(job->sums + span * channels, 0, sizeof(float) * channels) : NULL;
    bool across = job->across;
    EACH_ROW(line, span, job->lines, length) {
        const float *in = job->x->values + line * length, *dy = sums ? job->dy->values + line * length : NULL;
        float *out = job->out->values + line * length;
        Vec own_slope = splat(slopes[line % channels]), total = {0};
        EACH_VECTOR(at, n, length) {
            Vec x = load(in + at, n), passed = dy ? load(dy + at, n) : x;
            store(out + at, n, pick(x > 0.f, passed, passed * (across ? load(slopes + at, n) : own_slope)));
            if (!dy) continue;
            Vec part = only(~(x > 0.f), x * passed);
            if (across) add_to(sums + at, n, part);
            else total += part;
        }
        if (dy && !across) sums[line % channels] += sum_of(total);
    }
}

// There is one slope, or one for each channel, which is the second axis.
KERNEL(prelu, Floats x, Floats slopes, Floats y) {
    Sloped job = in_lines(x, slopes, NULL, y);
    parallel(spans(job.lines, job.length), prelu_span, &job);
}

KERNEL(prelu_back, Floats x, Floats slopes, Floats dy, Floats dx, Floats dslopes) {
    Sloped job = in_lines(x, slopes, dy, dx);
    long count = spans(job.lines, job.length);
    if (!(job.sums = shared_scratch(count * slopes->size))) return;
    parallel(count, prelu_span, &job);
    sum_rows(job.sums, count, slopes->size, dslopes->values);
}

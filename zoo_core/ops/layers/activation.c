// An activation and then dropout, value by value.
#include "dropout.h"

#define CHUNK 8192

typedef struct {
    Vec value, slope;
} Point;

INLINE Point identity_at(Vec x) { return (Point){x, splat(1)}; }
INLINE Point relu_at(Vec x) { return (Point){at_least(x, splat(0)), only(x > 0.f, splat(1))}; }

INLINE Point tanh_at(Vec x) {
    Vec y = tangent(x);
    return (Point){y, 1.f - y * y};
}

// The normal distribution by Abramowitz and Stegun 26.2.17, whose error is below 7.5e-8.
INLINE Point normal_at(Vec x) {
    Vec density = exponential(-0.5f * x * x) * 0.39894228f, t = 1.f / (1.f + 0.2316419f * magnitude(x));
    Vec series = 0.319381530f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f)));
    Vec tail = density * t * series;
    return (Point){pick(x < 0.f, tail, 1.f - tail), density};
}

INLINE Point gelu_tanh_at(Vec x) {
    const float linear = 1.59576912f, cubic = 0.044715f * linear;
    Vec gate = sigmoid(x * (linear + cubic * x * x));
    return (Point){x * gate, gate + x * gate * (1.f - gate) * (linear + 3 * cubic * x * x)};
}

INLINE Point sigmoid_at(Vec x) {
    Vec y = sigmoid(x);
    return (Point){y, y * (1.f - y)};
}

INLINE Point erf_at(Vec x) {
    Point normal = normal_at(x * 1.41421356f);
    return (Point){2.f * normal.value - 1.f, 2.82842712f * normal.slope};
}

INLINE Point hard_sigmoid_at(Vec x) {
    return (Point){clamp(x * (1.f / 6) + 0.5f, 0, 1), only(magnitude(x) < 3.f, splat(1.f / 6))};
}

INLINE Point gated(Vec x, Point gate) { return (Point){x * gate.value, gate.value + x * gate.slope}; }
INLINE Point gelu_at(Vec x) { return gated(x, normal_at(x)); }
INLINE Point silu_at(Vec x) { return gated(x, sigmoid_at(x)); }
INLINE Point hard_swish_at(Vec x) { return gated(x, hard_sigmoid_at(x)); }

INLINE Point gelu_sigmoid_at(Vec x) {
    Point gate = sigmoid_at(1.702f * x);
    return gated(x, (Point){gate.value, 1.702f * gate.slope});
}

typedef struct {
    const float *x, *dy;
    float *out;  // y, or on the way back dx
    long size;
    Dropout dropout;
} Job;

INLINE void activate(const Job *job, long chunk, Point (*function)(Vec), bool back) {
    Job local = *job;
    long first = chunk * CHUNK;
    EACH_VECTOR(offset, n, MIN(CHUNK, local.size - first)) {
        long at = first + offset;
        Point point = function(load(local.x + at, n));
        store(local.out + at, n,
              dropped(&local.dropout, at, back ? point.slope * load(local.dy + at, n) : point.value));
    }
}

#define ACTIVATION(name)                                                                                 \
    static void name##_chunk(const Job *job, long chunk) { activate(job, chunk, name##_at, false); }     \
    static void name##_back_chunk(const Job *job, long chunk) { activate(job, chunk, name##_at, true); } \
    KERNEL(apply_##name, Floats x, Longs key, Longs layer, Floats y) {                                   \
        Job job = {x->values, NULL, y->values, x->size, dropout_of(key, layer)};                         \
        parallel(CEIL_DIV(x->size, CHUNK), name##_chunk, &job);                                          \
    }                                                                                                    \
    KERNEL(apply_##name##_back, Floats x, Longs key, Longs layer, Floats dy, Floats dx) {                \
        Job job = {x->values, dy->values, dx->values, x->size, dropout_of(key, layer)};                  \
        parallel(CEIL_DIV(x->size, CHUNK), name##_back_chunk, &job);                                     \
    }

ACTIVATION(identity)
ACTIVATION(relu)
ACTIVATION(tanh)
ACTIVATION(erf)
ACTIVATION(gelu)
ACTIVATION(gelu_tanh)
ACTIVATION(gelu_sigmoid)
ACTIVATION(sigmoid)
ACTIVATION(hard_sigmoid)
ACTIVATION(silu)
ACTIVATION(hard_swish)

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
INLINE Point gelu_at(Vec x) {
    Vec density = exponential(-0.5f * x * x) * 0.39894228f, t = 1.f / (1.f + 0.2316419f * magnitude(x));
    Vec series = 0.319381530f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f)));
    Vec tail = density * t * series, below = pick(x < 0.f, tail, 1.f - tail);
    return (Point){x * below, below + x * density};
}

INLINE Point gelu_tanh_at(Vec x) {
    const float linear = 1.59576912f, cubic = 0.044715f * linear;
    Vec gate = sigmoid(x * (linear + cubic * x * x));
    return (Point){x * gate, gate + x * gate * (1.f - gate) * (linear + 3 * cubic * x * x)};
}

// Forward: x, key, layer -> y. Back: x, key, layer, dy -> dx.
INLINE void activate(const Call *call, long chunk, Point (*function)(Vec), bool back) {
    Dropout dropout = dropout_at(call, 1);
    long first = chunk * CHUNK;
    const float *x = FLOATS(0) + first, *dy = FLOATS(3) + first;
    float *out = FLOATS(back ? 4 : 3) + first;
    EACH_VECTOR(at, n, MIN(CHUNK, size_of(call, 0) - first)) {
        Point point = function(load(x + at, n));
        store(out + at, n, dropped(&dropout, first + at, back ? point.slope * load(dy + at, n) : point.value));
    }
}

#define DIRECTION(name, function, back)                                                               \
    static void name##_chunk(const Call *call, long chunk) { activate(call, chunk, function, back); } \
    KERNEL(name) { parallel(CEIL_DIV(size_of(call, 0), CHUNK), name##_chunk, call); }
#define ACTIVATION(name) DIRECTION(apply_##name, name##_at, false) DIRECTION(apply_##name##_back, name##_at, true)

ACTIVATION(identity)
ACTIVATION(relu)
ACTIVATION(tanh)
ACTIVATION(gelu)
ACTIVATION(gelu_tanh)

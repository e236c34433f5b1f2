// An optimizer's rule as a kernel that updates all weights in one pass each, sparse tables included:
//
//     UPDATE_RULE(sgd, 0, Vec weight, Vec gradient, Vec slots[], const float *scalars) {
//         return weight - scalars[0] * gradient;
//     }
//
// The number says how many slots the rule has. It changes those in place, and returns the new weight. Loss scale,
// clipping and weight decay have been applied to what it gets.
#pragma once
#include "kernel.h"

#define MOST_SLOTS 4
#define MOST_SCALARS 16

// Mirrored in zoo_core/training/step/updating.py.
typedef struct {
    float *weight, *gradient, *slots[MOST_SLOTS];
    int64_t size, width;
    uint8_t *touched;              // NULL, or which rows of `gradient` count.
    double multiple;               // the whole gradient is `gradient` plus this times the weight
    double factor, decay, shrink;  // the rule gets `factor` times that, plus `decay` times the weight
} Weight;

// Works on `size` values from `first` on, which all have a gradient or all have none.
typedef double Visit(const Weight *weight, long first, long size, bool has_gradient, const float *scalars);
// Returns what the visits gave for each chunk of the weights, or NULL if there is no memory.
double *visit_weights(Records weights, Visit *visit, const float *scalars);

INLINE Vec gradient_at(const Weight *w, long at, long n, bool has_gradient, float multiple) {
    Vec stored = has_gradient ? load(w->gradient + at, n) : splat(0);
    return multiple != 0 ? stored + multiple * load(w->weight + at, n) : stored;
}

INLINE void apply_rule(Vec rule(Vec, Vec, Vec[], const float *), int slot_count, const Weight *given, long first,
                       long size, bool has_gradient, const float *given_scalars) {
    // Copies, which the compiler can keep in registers.
    const Weight w = *given;
    const float multiple = w.multiple, factor = w.factor, decay = w.decay, shrink = w.shrink;
    float scalars[MOST_SCALARS];
    memcpy(scalars, given_scalars, sizeof scalars);
    EACH_VECTOR(offset, n, size) {
        long at = first + offset;
        Vec weight = load(w.weight + at, n), slots[MOST_SLOTS];
        Vec gradient = gradient_at(&w, at, n, has_gradient, multiple) * factor + decay * weight;
        UNROLLED(int slot = 0; slot < slot_count; slot++) slots[slot] = load(w.slots[slot] + at, n);
        store(w.weight + at, n, rule(weight * shrink, gradient, slots, scalars));
        UNROLLED(int slot = 0; slot < slot_count; slot++) store(w.slots[slot] + at, n, slots[slot]);
    }
}

// With `rests`, a gradient of 0 changes nothing, so the rows of a table that were not read are skipped.
#define ANY_UPDATE_RULE(name, slot_count, rests, ...)                                                             \
    INLINE Vec name##_rule(__VA_ARGS__);                                                                          \
    static double name##_visit(const Weight *w, long first, long size, bool has_gradient, const float *scalars) { \
        if (!rests || has_gradient || w->multiple != 0 || w->decay != 0 || w->shrink != 1)                        \
            apply_rule(name##_rule, slot_count, w, first, size, has_gradient, scalars);                           \
        return 0;                                                                                                 \
    }                                                                                                             \
    KERNEL(name, Records weights, Floats scalars, Ints slots) {                                                   \
        if (*slots->values == slot_count) visit_weights(weights, name##_visit, scalars->values);                  \
        else fail(WRONG_COUNT);                                                                                   \
    }                                                                                                             \
    INLINE Vec name##_rule(__VA_ARGS__)
#define UPDATE_RULE(name, slot_count, ...) ANY_UPDATE_RULE(name, slot_count, false, __VA_ARGS__)

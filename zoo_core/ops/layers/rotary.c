// Rotary positions. x is (R, W, H, D), and the cosines and sines are (R, W, 1, D) or (R, W, H, D). Each value takes a
// share of its partner in the other half of its head, by a sine that has the sign of the turn.
#include "kernel.h"

typedef struct {
    Floats x, cosines, sines, y;
    bool back;
} Job;

static void rotate_span(const Job *job, long span) {
    long depth = job->x->width, half = depth / 2, sharing = job->x->rows / job->sines->rows;
    EACH_ROW(head, span, job->x->rows, depth) {
        const float *x = job->x->values + head * depth, *cosines = job->cosines->values + head / sharing * depth;
        const float *sines = job->sines->values + head / sharing * depth;
        float *y = job->y->values + head * depth;
        for (long own = 0, other = half; own < depth; own += half, other -= half)
            EACH_VECTOR(at, n, half) {
                // Rounded before the sum, as in the fallback.
                volatile Vec kept = load(x + own + at, n) * load(cosines + own + at, n);
                volatile Vec taken = load(x + other + at, n) * load(sines + (job->back ? other : own) + at, n);
                store(y + own + at, n, kept + taken);
            }
    }
}

KERNEL(rotate_halves, Floats x, Floats cosines, Floats sines, Floats y) {
    parallel(spans(x->rows, x->width), rotate_span, (&(Job){x, cosines, sines, y}));
}

KERNEL(rotate_halves_back, Floats dy, Floats cosines, Floats sines, Floats dx) {
    parallel(spans(dy->rows, dy->width), rotate_span, (&(Job){dy, cosines, sines, dx, true}));
}

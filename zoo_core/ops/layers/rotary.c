// Rotary positions. x is (R, W, H, D), and the cosines and sines are (R, W, 1, D) or (R, W, H, D). Each value takes a
// share of its partner in the other half of its head, by a sine that has the sign of the turn.
#include "kernel.h"

typedef struct {
    Floats x, cosines, sines, y;
    bool back;
} Job;

static void rotate_span(const Job *job, long span) {
    const long depth = job->x->width, half = depth / 2, sharing = job->x->rows / job->sines->rows;
    const bool back = job->back;
    EACH_ROW(row, span, job->sines->rows, sharing * depth) {
        const float *cosines = job->cosines->values + row * depth, *sines = job->sines->values + row * depth;
        const float *x = job->x->values + row * sharing * depth;
        float *y = job->y->values + row * sharing * depth;
        for (long head = 0; head < sharing; head++, x += depth, y += depth)
            for (long own = 0, other = half; own < depth; own += half, other -= half)
                EACH_VECTOR(at, n, half) {
                    // Rounded before the sum, as in the fallback.
                    volatile Vec kept = load(x + own + at, n) * load(cosines + own + at, n);
                    volatile Vec taken = load(x + other + at, n) * load(sines + (back ? other : own) + at, n);
                    store(y + own + at, n, kept + taken);
                }
    }
}

KERNEL(rotate_halves, Floats x, Floats cosines, Floats sines, Floats y) {
    parallel(spans(sines->rows, x->size / sines->rows), rotate_span, (&(Job){x, cosines, sines, y}));
}

KERNEL(rotate_halves_back, Floats dy, Floats cosines, Floats sines, Floats dx) {
    parallel(spans(sines->rows, dy->size / sines->rows), rotate_span, (&(Job){dy, cosines, sines, dx, true}));
}

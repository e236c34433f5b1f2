// The update of all weights in one pass each.
#include "update.h"

#define CHUNK 16384

typedef struct {
    const Weight *weights;
    Visit *visit;
    const float *scalars;
    double *results;
} Job;

static long chunk_size(const Weight *w) { return w->touched ? CEIL_DIV(CHUNK, w->width) * w->width : CHUNK; }
static long chunks_of(const Weight *w) { return CEIL_DIV(w->size, chunk_size(w)); }

static void run_chunk(const Job *job, long number) {
    const Weight *w = job->weights;
    long chunk = number;
    for (; chunk >= chunks_of(w); w++) chunk -= chunks_of(w);
    long first = chunk * chunk_size(w), end = MIN(first + chunk_size(w), w->size);
    double result = 0;
    for (long stop; first < end; first = stop) {  // runs of rows that all have a gradient, or all have none
        long row = first / w->width;
        bool has_gradient = !w->touched || w->touched[row];
        stop = w->touched ? first : end;
        for (long next = row; stop < end && w->touched[next] == has_gradient; next++) stop += w->width;
        result += job->visit(w, first, stop - first, has_gradient, job->scalars);
    }
    job->results[number] = result;
}

double *visit_weights(Records weights, Visit *visit, const float *scalars) {
    Job job = {weights->values, visit, scalars};
    long chunks = 0;
    for (long number = 0; number < weights->size; number++) chunks += chunks_of(job.weights + number);
    if ((job.results = (double *)shared_scratch(2 * chunks))) parallel(chunks, run_chunk, &job);
    return job.results;
}

static double square(const Weight *w, long first, long size, bool has_gradient, const float *unused) {
    if (!has_gradient && w->multiple == 0) return 0;
    Vec sum = {0};
    EACH_VECTOR(at, n, size) {
        Vec gradient = gradient_at(w, first + at, n, has_gradient, w->multiple);
        sum += gradient * gradient;
    }
    double total = sum_of(sum);
    if (!isinf(total)) return total;
    total = 0;  // finite gradients must not look like an overflow
    EACH_VECTOR(at, n, size) {
        Vec gradient = gradient_at(w, first + at, n, has_gradient, w->multiple);
        for (int lane = 0; lane < LANES; lane++) total += (double)gradient[lane] * gradient[lane];
    }
    return total;
}

// The squared norm of each weight's gradient.
KERNEL(gradient_squares, Records weights, Doubles squares) {
    const double *results = visit_weights(weights, square, NULL);
    for (long number = 0; results && number < weights->size; number++) {
        squares->values[number] = 0;
        for (long left = chunks_of((Weight *)weights->values + number); left; left--)
            squares->values[number] += *results++;
    }
}

UPDATE_RULE(adam, 2, Vec weight, Vec gradient, Vec slots[], const float *scalars) {
    float rate = scalars[0], eps = scalars[1], beta1 = scalars[2], beta2 = scalars[3];
    Vec mean = slots[0] += (gradient - slots[0]) * (1 - beta1);
    Vec square = slots[1] += (gradient * gradient - slots[1]) * (1 - beta2);
    return weight - rate * mean / (root(square) + eps);
}

UPDATE_RULE(momentum, 1, Vec weight, Vec gradient, Vec slots[], const float *scalars) {
    float rate = scalars[0], keep = scalars[1], nesterov = scalars[2];
    Vec velocity = slots[0] = slots[0] * keep + gradient;
    return weight - rate * (nesterov ? gradient + keep * velocity : velocity);
}

ANY_UPDATE_RULE(adagrad, 1, true, Vec weight, Vec gradient, Vec slots[], const float *scalars) {
    Vec squares = slots[0] += gradient * gradient;
    return weight - scalars[0] * gradient / root(squares);
}

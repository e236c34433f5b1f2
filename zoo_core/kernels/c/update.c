// The update of all weights in one pass each.
#include "kernel.h"

#define CHUNK 16384

// A row of the first tensor of each kernel here: mirrored in zoo_core/step/updating.py.
typedef struct {
    float *weight, *gradient, *slots[2];
    int64_t size, width;
    uint8_t *touched;              // NULL, or which rows of `gradient` count.
    double multiple;               // the whole gradient is `gradient` plus this times the weight
    double factor, decay, shrink;  // the rule gets `factor` times that, plus `decay` times the weight
} Weight;

typedef struct Job Job;
struct Job {
    const Call *call;
    double (*run)(const Job *, const Weight *, long first, long size, bool has_gradient);
    double *results;
};

static long chunk_size(const Weight *w) { return w->touched ? CEIL_DIV(CHUNK, w->width) * w->width : CHUNK; }
static long chunks_of(const Weight *w) { return CEIL_DIV(w->size, chunk_size(w)); }

static void run_chunk(const Job *job, long number) {
    const Weight *w = job->call->tensors[0];
    long chunk = number;
    for (; chunk >= chunks_of(w); w++) chunk -= chunks_of(w);
    long first = chunk * chunk_size(w), end = MIN(first + chunk_size(w), w->size);
    double result = 0;
    for (long stop; first < end; first = stop) {  // stretches of rows that all have a gradient, or all have none
        long row = first / w->width;
        bool has_gradient = !w->touched || w->touched[row];
        stop = w->touched ? first : end;
        for (long next = row; stop < end && w->touched[next] == has_gradient; next++) stop += w->width;
        result += job->run(job, w, first, stop - first, has_gradient);
    }
    job->results[number] = result;
}

static void run_all(Job *job) {
    const Call *call = job->call;
    long chunks = 0;
    for (long number = 0; number < AXIS(0, 0); number++) chunks += chunks_of((Weight *)call->tensors[0] + number);
    if ((job->results = (double *)shared_scratch(2 * chunks))) parallel(chunks, run_chunk, job);
}

INLINE Vec gradient_at(const Weight *w, long at, long n, bool has_gradient, float multiple) {
    Vec own = has_gradient ? load(w->gradient + at, n) : splat(0);
    return multiple != 0 ? own + multiple * load(w->weight + at, n) : own;
}

static double square(const Job *job, const Weight *w, long first, long size, bool has_gradient) {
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

// weights -> the squared norm of each one's gradient, as doubles
KERNEL(gradient_squares) {
    Job job = {call, square};
    run_all(&job);
    for (long number = 0; job.results && number < AXIS(0, 0); number++) {
        double *total = (double *)call->tensors[1] + number;
        *total = 0;
        for (long left = chunks_of((Weight *)call->tensors[0] + number); left; left--) *total += *job.results++;
    }
}

static double adam_rule(const Job *job, const Weight *given, long first, long size, bool has_gradient) {
    const Weight w = *given;
    const float *scalars = job->call->tensors[1], rate = scalars[0], eps = scalars[1];
    const float mean_rate = 1 - scalars[2], square_rate = 1 - scalars[3];
    const float multiple = w.multiple, factor = w.factor, decay = w.decay, shrink = w.shrink;
    EACH_VECTOR(offset, n, size) {
        long at = first + offset;
        Vec weight = load(w.weight + at, n), mean = load(w.slots[0] + at, n), square = load(w.slots[1] + at, n);
        Vec gradient = gradient_at(&w, at, n, has_gradient, multiple) * factor + decay * weight;
        mean += (gradient - mean) * mean_rate, square += (gradient * gradient - square) * square_rate;
        store(w.slots[0] + at, n, mean), store(w.slots[1] + at, n, square);
        store(w.weight + at, n, weight * shrink - rate * mean / (root(square) + eps));
    }
    return 0;
}

// weights, (rate, eps, beta1, beta2)
KERNEL(adam) { run_all(&(Job){call, adam_rule}); }

static double momentum_rule(const Job *job, const Weight *given, long first, long size, bool has_gradient) {
    const Weight w = *given;
    const float *scalars = job->call->tensors[1], rate = scalars[0], keep = scalars[1], nesterov = scalars[2];
    const float multiple = w.multiple, factor = w.factor, decay = w.decay;
    EACH_VECTOR(offset, n, size) {
        long at = first + offset;
        Vec weight = load(w.weight + at, n),
            gradient = gradient_at(&w, at, n, has_gradient, multiple) * factor + decay * weight;
        Vec velocity = load(w.slots[0] + at, n) * keep + gradient;
        store(w.slots[0] + at, n, velocity);
        store(w.weight + at, n, weight - rate * (nesterov ? gradient + keep * velocity : velocity));
    }
    return 0;
}

// weights, (rate, momentum, nesterov)
KERNEL(momentum) { run_all(&(Job){call, momentum_rule}); }

static double adagrad_rule(const Job *job, const Weight *given, long first, long size, bool has_gradient) {
    const Weight w = *given;
    const float rate = *(float *)job->call->tensors[1], multiple = w.multiple, factor = w.factor, decay = w.decay;
    if (!has_gradient && multiple == 0 && decay == 0) return 0;  // nothing would change
    EACH_VECTOR(offset, n, size) {
        long at = first + offset;
        Vec weight = load(w.weight + at, n);
        Vec gradient = gradient_at(&w, at, n, has_gradient, multiple) * factor + decay * weight;
        Vec squares = load(w.slots[0] + at, n) + gradient * gradient;
        store(w.slots[0] + at, n, squares), store(w.weight + at, n, weight - rate * gradient / root(squares));
    }
    return 0;
}

// weights, (rate)
KERNEL(adagrad) { run_all(&(Job){call, adagrad_rule}); }

// Products of stacks of matrices: a (..., m, k) b (..., k, n). The stacks have one rank, and an axis of 1 is repeated.
#include "kernel.h"

#define SMALL_PRODUCT (64 * 1024)

typedef struct {
    Floats a, b, c;
    int stack_axes;
    bool turns_a, turns_b;
    long count, tasks;
} Job;

static Product product_at(const Job *job, long number) {
    const int64_t *a = job->a->shape, *b = job->b->shape, *c = job->c->shape;
    int axes = job->stack_axes;
    long m = c[axes], n = c[axes + 1], k = a[axes + !job->turns_a];
    const float *left = job->a->values, *right = job->b->values;
    long rest = number, left_step = m * k, right_step = k * n;
    for (int axis = axes - 1; axis >= 0; axis--) {
        long at = rest % c[axis];
        left += at % a[axis] * left_step, right += at % b[axis] * right_step;
        rest /= c[axis], left_step *= a[axis], right_step *= b[axis];
    }
    return (Product){m, n, k, job->turns_a ? transposed(left, m) : plain(left, k),
                     job->turns_b ? transposed(right, k) : plain(right, n), job->c->values + number * m * n, n};
}

static void multiply_some(const Job *job, long task) {
    for (long at = job->count * task / job->tasks; at < job->count * (task + 1) / job->tasks; at++)
        multiply(product_at(job, at));
}

// `settings` holds the rank of the stacks, and whether each side is transposed.
KERNEL(matmul, Floats a, Floats b, Ints settings, Floats c) {
    Job job = {a, b, c, settings->values[0], settings->values[1], settings->values[2]};
    job.count = c->rows / c->shape[job.stack_axes];
    Product first = product_at(&job, 0);
    if (job.count == 1) return multiply_in_parallel(first);
    job.tasks = MIN(MIN(CEIL_DIV(c->size * first.k, SMALL_PRODUCT), job.count), MOST_SPANS);
    parallel(job.tasks, multiply_some, &job);
}

// The log-sum-exp of each row of x weightᵀ + bias, a block of logits at a time, so that their matrix never exists.
// Shapes: x (T, inputs), weight (outputs, inputs), bias (outputs), total (T).
//
// The gradient of a row's total is the softmax's mean of the weight's rows. The way forward works that out too, while a
// block is at hand, so a frozen weight is not read on the way back.
#include "kernel.h"

#define BLOCK_OUTPUTS 384
#define BLOCK_ROWS 384
#define MOST_PARTS 16  // of the outputs. It is not the number of threads, which must not change a result

typedef struct {
    Floats x, weight, bias, total, means, dtotal, dweight, dbias;
    long first_row, rows, parts;
    float *partial;  // for each part and row: its sum of shares times the weight's rows, its largest logit, its total
} Job;

// Returns the number of outputs in the block.
static long logits_of(const Job *job, long first_row, long rows, long block, float *logits) {
    long inputs = job->x->width, first = block * BLOCK_OUTPUTS, outputs = MIN(BLOCK_OUTPUTS, job->weight->rows - first);
    multiply((Product){rows, outputs, inputs, plain(job->x->values + first_row * inputs, inputs),
                       transposed(job->weight->values + first * inputs, inputs), logits, BLOCK_OUTPUTS,
                       job->bias->values + first});
    return outputs;
}

// Turns logits into `factor` times their exponentials above `level`, and returns the sum of those.
static float exponentiate(float *logits, long count, float level, float factor) {
    Vec total = {0};
    EACH_VECTOR(at, n, count) {
        Vec shares = only(first_lanes(n), exponential(load(logits + at, n) - level) * factor);
        store(logits + at, n, shares), total += shares;
    }
    return sum_of(total);
}

static void sum_part(const Job *job, long part) {
    long inputs = job->x->width, pitch = inputs + LANES, blocks = CEIL_DIV(job->weight->rows, BLOCK_OUTPUTS);
    float *sums = memset(job->partial + part * job->rows * pitch, 0, sizeof(float) * job->rows * pitch);
    float *logits = thread_scratch(job->rows * BLOCK_OUTPUTS);
    if (!logits) return;
    for (long row = 0; row < job->rows; row++) sums[row * pitch + inputs] = -3e38f;
    for (long block = blocks * part / job->parts; block < blocks * (part + 1) / job->parts; block++) {
        long outputs = logits_of(job, job->first_row, job->rows, block, logits);
        for (long row = 0; row < job->rows; row++) {
            float *own = sums + row * pitch, *largest = own + inputs, *total = largest + 1;
            float found = row_largest(logits + row * BLOCK_OUTPUTS, outputs);
            if (found > *largest) {
                float factor = expf(*largest - found);
                EACH_VECTOR(at, n, inputs) store(own + at, n, load(own + at, n) * factor);
                *largest = found, *total *= factor;
            }
            *total += exponentiate(logits + row * BLOCK_OUTPUTS, outputs, *largest, 1);
        }
        multiply((Product){job->rows, inputs, outputs, plain(logits, BLOCK_OUTPUTS),
                           plain(job->weight->values + block * BLOCK_OUTPUTS * inputs, inputs), sums, pitch,
                           .add = true});
    }
}

static void join_parts(const Job *job, long span) {
    long inputs = job->x->width, pitch = inputs + LANES, apart = job->rows * pitch;
    EACH_ROW(row, span, job->rows, inputs) {
        const float *sums = job->partial + row * pitch, *largest = sums + inputs, *totals = largest + 1;
        float *mean = memset(job->means->values + (job->first_row + row) * inputs, 0, sizeof(float) * inputs);
        float level = *largest, total = 0;
        for (long part = 1; part < job->parts; part++) level = MAX(level, largest[part * apart]);
        for (long part = 0; part < job->parts; part++)
            total += totals[part * apart] * expf(largest[part * apart] - level);
        for (long part = 0; part < job->parts; part++) {
            float factor = expf(largest[part * apart] - level) / total;
            EACH_VECTOR(at, n, inputs) add_to(mean + at, n, load(sums + part * apart + at, n) * factor);
        }
        job->total->values[job->first_row + row] = level + logf(total);
    }
}

KERNEL(dense_log_sum_exp, Floats x, Floats weight, Floats bias, Floats total, Floats means) {
    Job job = {x, weight, bias, total, means, .parts = MIN(CEIL_DIV(weight->rows, BLOCK_OUTPUTS), MOST_PARTS)};
    long rows = rows_before_repeats(plain(x->values, x->width), x->rows, x->width);
    long step = CEIL_DIV(rows, CEIL_DIV(rows, BLOCK_ROWS));
    if (!(job.partial = shared_scratch(job.parts * step * (x->width + LANES)))) return;
    for (; job.first_row < rows; job.first_row += step) {
        job.rows = MIN(step, rows - job.first_row);
        parallel(job.parts, sum_part, &job);
        parallel(spans(job.rows, x->width), join_parts, &job);
    }
    repeat_row(total->values, 1, 1, rows - 1, x->rows);
    repeat_row(means->values, x->width, x->width, rows - 1, x->rows);
}

static void block_to_weight(const Job *job, long block) {
    long inputs = job->x->width, step = CEIL_DIV(job->x->rows, CEIL_DIV(job->x->rows, BLOCK_ROWS));
    float *dlogits = thread_scratch(step * BLOCK_OUTPUTS), *dbias = job->dbias->values + block * BLOCK_OUTPUTS;
    for (long first = 0; dlogits && first < job->x->rows; first += step) {
        long rows = MIN(step, job->x->rows - first), outputs = logits_of(job, first, rows, block, dlogits);
        if (!first) memset(dbias, 0, sizeof(float) * outputs);
        for (long row = 0; row < rows; row++) {
            float *own = dlogits + row * BLOCK_OUTPUTS;
            exponentiate(own, outputs, job->total->values[first + row], job->dtotal->values[first + row]);
            EACH_VECTOR(at, n, outputs) add_to(dbias + at, n, load(own + at, n));
        }
        multiply((Product){outputs, inputs, rows, transposed(dlogits, BLOCK_OUTPUTS),
                           plain(job->x->values + first * inputs, inputs),
                           job->dweight->values + block * BLOCK_OUTPUTS * inputs, inputs, .add = first});
    }
}

KERNEL(dense_log_sum_exp_to_weight, Floats x, Floats weight, Floats bias, Floats total, Floats dtotal, Floats dweight,
       Floats dbias) {
    Job job = {x, weight, bias, total, NULL, dtotal, dweight, dbias};
    parallel(CEIL_DIV(weight->rows, BLOCK_OUTPUTS), block_to_weight, &job);
}

// A table whose gradient is kept only for the rows that were read. Shapes: ids (N,), table and sums (entries, width).
#include "kernel.h"

typedef struct {
    Ints ids;
    Floats table, rows;  // on the way back, the gradients of both
    Bytes touched;
} Job;

static void look_up_span(const Job *job, long span) {
    long count = job->ids->size, width = job->table->width;
    EACH_ROW(read, span, count, width) {
        const float *from = job->table->values + job->ids->values[read] * width;
        float *to = job->rows->values + read * width;
        EACH_VECTOR(at, n, width) store(to + at, n, load(from + at, n));
    }
}

// `sums`, `touched` and `anchor` only pass through, for the way back.
KERNEL(look_up, Ints ids, Floats table, Floats sums, Bytes touched, Floats anchor, Floats rows) {
    Job job = {ids, table, rows};
    if (are_below(ids->values, ids->size, table->rows)) parallel(spans(ids->size, table->width), look_up_span, &job);
}

// Each task has its own blocks of ids, so that none is shared and each is summed in order.
static void collect_share(const Job *job, long share) {
    long width = job->table->width, count = job->ids->size;
    unsigned shares = thread_count();
    const int32_t *ids = job->ids->values;
    uint8_t *touched = job->touched->values;
    for (long read = 0; read < count; read++) {
        unsigned row = ids[read];
        if (row / 64 % shares != share) continue;
        float *sum = job->table->values + row * width;
        const float *more = job->rows->values + read * width;
        if (touched[row])
            EACH_VECTOR(at, n, width) add_to(sum + at, n, load(more + at, n));
        else memcpy(sum, more, sizeof(float) * width), touched[row] = 1;
    }
}

// `sums` and `touched` are updated in place.
KERNEL(collect_rows, Ints ids, Floats drows, Floats sums, Bytes touched, Floats zero) {
    Job job = {ids, sums, drows, touched};
    parallel(thread_count(), collect_share, &job);
    *zero->values = 0;
}

#define CHUNK 16384

typedef struct {
    Floats table;
    float *sums;
} Squares;

static void square_chunk(const Squares *job, long chunk) {
    const float *values = job->table->values + chunk * CHUNK;
    Vec sum = {0};
    EACH_VECTOR(at, n, MIN(CHUNK, job->table->size - chunk * CHUNK)) sum += load(values + at, n) * load(values + at, n);
    job->sums[chunk] = sum_of(sum);
}

KERNEL(sum_of_squares, Floats table, Floats anchor, Floats sum) {
    long chunks = CEIL_DIV(table->size, CHUNK);
    Squares job = {table, shared_scratch(chunks)};
    if (!job.sums) return;
    parallel(chunks, square_chunk, &job);
    double total = 0;
    for (long chunk = 0; chunk < chunks; chunk++) total += job.sums[chunk];
    *sum->values = total;
}

// A table whose gradient is kept only for the rows that were read. Shapes: ids (N,), table and sums (entries, width).
#include "kernel.h"

static void look_up_span(const Call *call, long span) {
    long count = AXIS(0, 0), width = WIDTH(1);
    EACH_ROW(read, span, count, width)
        EACH_VECTOR(at, n, width)
            store(FLOATS(5) + read * width + at, n, load(FLOATS(1) + INTS(0)[read] * width + at, n));
}

// ids, table, sums, touched, anchor -> rows
KERNEL(look_up) {
    if (are_below(INTS(0), AXIS(0, 0), AXIS(1, 0))) parallel(spans(AXIS(0, 0), WIDTH(1)), look_up_span, call);
}

// Each task has its own blocks of ids, so that none is shared and each is summed in order.
static void collect_share(const Call *call, long share) {
    long width = WIDTH(2), count = AXIS(0, 0);
    unsigned shares = thread_count();
    uint8_t *touched = call->tensors[3];
    for (long read = 0; read < count; read++) {
        unsigned row = INTS(0)[read];
        if (row / 64 % shares != share) continue;
        float *sum = FLOATS(2) + row * width;
        const float *more = FLOATS(1) + read * width;
        if (touched[row])
            EACH_VECTOR(at, n, width) add_to(sum + at, n, load(more + at, n));
        else memcpy(sum, more, sizeof(float) * width), touched[row] = 1;
    }
}

// ids, drows, sums, touched -> 0. The sums and their marks are updated in place.
KERNEL(collect_rows) {
    parallel(thread_count(), collect_share, call);
    *FLOATS(4) = 0;
}

#define CHUNK 16384

static void square_chunk(const Call *call, long chunk) {
    const float *values = FLOATS(0) + chunk * CHUNK;
    Vec sum = {0};
    EACH_VECTOR(at, n, MIN(CHUNK, size_of(call, 0) - chunk * CHUNK)) sum += load(values + at, n) * load(values + at, n);
    call->shared[chunk] = sum_of(sum);
}

// table, anchor -> the sum of the table's squares
KERNEL(sum_of_squares) {
    long chunks = CEIL_DIV(size_of(call, 0), CHUNK);
    if (!(call->shared = shared_scratch(chunks))) return;
    parallel(chunks, square_chunk, call);
    double total = 0;
    for (long chunk = 0; chunk < chunks; chunk++) total += call->shared[chunk];
    *FLOATS(2) = total;
}

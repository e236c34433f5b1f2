// What all kernels share: their entry, threads, scratch memory and the matrix product.
//
// A result may depend on the shapes but never on which thread ran what, or a resume would not be exact. So a sum over
// tasks is kept in parts, one for each task, and those are added in order.
#pragma once
#include <stdbool.h>
#include <stdlib.h>

#include "entry.h"
#include "vector.h"

// threads.c
enum { NO_MEMORY = 1, BAD_ID, WRONG_COUNT, LOST_WORKER };
void fail(int why);
bool are_below(const int32_t *ids, long count, long limit);  // if not, the kernel fails
void run_tasks(long count, void (*task)(const void *, long), const void *context);
#define parallel(count, task, context) run_tasks(count, (void (*)(const void *, long))task, context)
int thread_count(void);
// Each is valid until the thread's next call of the same function, and NULL if there is no memory.
float *shared_scratch(long size);
float *thread_scratch(long size);

// Work on rows is cut into at most this many spans, of at least this many values each.
#define MOST_SPANS 64
#define SPAN_VALUES 8192
INLINE long spans(long rows, long width) { return MIN(MIN(CEIL_DIV(rows * width, SPAN_VALUES), rows), MOST_SPANS); }
#define EACH_ROW(row, span, rows, width)                                                                     \
    for (long row = (rows) * (span) / spans(rows, width), end_ = (rows) * ((span) + 1) / spans(rows, width); \
         row < end_; row++)

// workers.c
bool shares_statistics(void);
// If it does, sums over this worker's `rows` become their share of the sums over all rows. Returns how many those are.
long share_sums(double *sums, long count, long rows);

// product.c
typedef struct {
    const float *values;
    long row, column;  // strides, of which one is 1
} Matrix;
INLINE Matrix plain(const float *values, long stride) { return (Matrix){values, stride, 1}; }
INLINE Matrix transposed(const float *values, long stride) { return (Matrix){values, 1, stride}; }

// A further product a (m, k) b (k, n), if k is not 0. For a small k, it saves a second pass over c.
typedef struct {
    long k;
    Matrix a, b;
} Term;

// c (m, n) = a (m, k) b (k, n), plus `bias` in each row, or plus what c holds with `add`.
typedef struct {
    long m, n, k;
    Matrix a, b;
    float *c;
    long c_row;
    const float *bias;
    bool add;
    const float *packed;  // what `pack_right` made of b, for a b that is used many times
    Term more;
} Product;
void multiply(Product product);
void multiply_in_parallel(Product product);
// The padding that ends a batch is one row many times over, so `multiply_in_parallel` computes it once and copies it.
long rows_before_repeats(Matrix a, long rows, long width);  // the first of them counts
void repeat_row(float *values, long pitch, long width, long first, long end);
long packed_size(long k, long n);
void pack_right(Matrix b, long k, long n, float *to);
void sum_rows(const float *values, long rows, long width, float *sums);

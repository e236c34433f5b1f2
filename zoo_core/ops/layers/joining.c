// Two tensors side by side along an axis.
#include "kernel.h"

#define PIECE 16384  // values that one task copies

typedef struct {
    Floats first, second, joined;
    long left, right;  // the values that each gives to a row of the result
} Job;

static void copy_piece(const Job *job, long piece) {
    long width = job->left + job->right, end = MIN((piece + 1) * PIECE, job->joined->size);
    for (long at = piece * PIECE, count; at < end; at += count) {
        long row = at / width, column = at % width;
        bool is_left = column < job->left;
        const float *from = is_left ? job->first->values + row * job->left + column
                                    : job->second->values + row * job->right + column - job->left;
        count = MIN((is_left ? job->left : width) - column, end - at);
        memcpy(job->joined->values + at, from, count * sizeof(float));
    }
}

KERNEL(join, Floats first, Floats second, Ints axis, Floats joined) {
    long rows = 1;
    for (int before = 0; before < *axis->values; before++) rows *= joined->shape[before];
    Job job = {first, second, joined, first->size / rows, second->size / rows};
    parallel(CEIL_DIV(joined->size, PIECE), copy_piece, &job);
}

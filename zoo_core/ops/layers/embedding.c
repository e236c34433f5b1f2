// Rows of a table by their ids, with a dense gradient. Shapes: ids (...), table (entries, width), rows (..., width).
#include "kernel.h"

KERNEL(embed, Ints ids, Floats table, Floats rows) {
    long width = table->width;
    if (!are_below(ids->values, ids->size, table->rows)) return;
    for (long at = 0; at < ids->size; at++)
        memcpy(rows->values + at * width, table->values + ids->values[at] * width, sizeof(float) * width);
}

KERNEL(embed_back, Ints ids, Floats table, Floats drows, Floats dtable) {
    long width = table->width;
    memset(dtable->values, 0, sizeof(float) * dtable->size);
    for (long row = 0; row < ids->size; row++)
        EACH_VECTOR(at, n, width)
            add_to(dtable->values + ids->values[row] * width + at, n, load(drows->values + row * width + at, n));
}

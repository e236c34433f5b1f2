// Packs a matrix (outputs, inputs) in int8 for prepacked.c, and reads rows of it back.
#include "int8.h"

typedef struct {
    Floats matrix, panels, columns;
    Ints ids;
} Job;

// Where a row's first word lies. Its next is PANEL words on.
static float *words_of(Floats panels, long row) {
    return panels->values + row / PANEL * panels->shape[1] * PANEL + row % PANEL;
}

// Weights that share a sum in 16 bits may need a coarser scale than the largest of them does.
static float scale_of(const float *row, long size) {
    Vec largest = {0}, totals = {0};
    for (long at = 0; at < size; at += LANES) {
        Vec values = load(row + at, LANES);
        largest = at_least(magnitude(values), largest);
#if NARROW_WORDS
        for (int sign = -1; sign <= 1; sign += 2) {  // the same half of two successive words
            Vec sums = at_least(values * (float)sign, splat(0));
            sums += swapped_lanes(sums, 1), sums += swapped_lanes(sums, 4);
            totals = at_least(sums, totals);
        }
#endif
    }
    int most_total = 32767 / HIGHEST_ROTATED_CODE - NARROW_WORDS;  // rounding adds up to 1 for each word
    return MAX(MAX(largest_of(largest) / 127, largest_of(totals) / most_total), 1e-30f);
}

static void pack_panel(const Job *job, long panel) {
    long outputs = job->matrix->rows, inputs = job->matrix->width, size = 4 * job->panels->shape[1];
    float *rotated = thread_scratch(size);
    for (long row = panel * PANEL; rotated && row < MIN(panel * PANEL + PANEL, outputs); row++) {
        rotate_row(job->matrix->values + row * inputs, inputs, rotated);
        float scale = scale_of(rotated, size), *words = words_of(job->panels, row);
        Vec total = {0};
        for (long at = 0; at < size; at += LANES) {
            Vec rounded = load(rotated + at, LANES) / scale + ROUNDER;
            int8_t codes[LANES];
            store_lowest_bytes(codes, (Bits)rounded), total += rounded - ROUNDER;
            UNROLLED(int word = 0; word < LANES / 4; word++)
                memcpy(words + (at / 4 + word) * PANEL, codes + 4 * word, 4);
        }
        job->columns->values[row] = scale, job->columns->values[outputs + row] = sum_of(total);
    }
}

KERNEL(pack_int8, Floats matrix, Floats panels, Floats columns) {
    parallel(panels->shape[0], pack_panel, (&(Job){matrix, panels, columns}));
}

static void unpack_span(const Job *job, long span) {
    long inputs = job->matrix->width;
    EACH_ROW(number, span, job->ids->size, inputs) {
        long row = job->ids->values[number];
        const float *words = words_of(job->panels, row), scale = job->columns->values[row];
        float *to = job->matrix->values + number * inputs;
        for (long at = 0; at < inputs; at += ROTATED) {
            int8_t codes[ROTATED];
            Vec block[ROTATED / LANES];
            for (int word = 0; word < ROTATED / 4; word++) memcpy(codes + 4 * word, words + (at / 4 + word) * PANEL, 4);
            for (int place = 0; place < ROTATED; place++) ((float *)block)[place] = codes[place];
            hadamard(block);
            EACH_VECTOR(from, n, MIN(ROTATED, inputs - at))
                store(to + at + from, n, block[from / LANES] * rotation_signs(from / LANES) * scale);
        }
    }
}

KERNEL(int8_rows, Ints ids, Floats panels, Floats columns, Floats rows) {
    if (!are_below(ids->values, ids->size, columns->width)) return;
    parallel(spans(ids->size, rows->width), unpack_span, (&(Job){rows, panels, columns, ids}));
}

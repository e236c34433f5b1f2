// A 3 x 3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016).
//
// A tile of S x S outputs is A' [(G w G') * (B' x B)] A. Summed over the channels, each of the (S + 2)^2 points in the
// brackets is one matrix product: for S = 4, a quarter of the multiplications of the direct way. The gradient of x is
// the same convolution with the weight flipped, and that of the weight runs the formula backwards.
#include "convolution.h"

// For S = 4 the polynomials are evaluated at 0, +-P, +-Q and infinity. These round less than half as much as 1 and 2
// do.
#define P (2. / 3)
#define Q (3. / 2)
#define PP (P * P)
#define QQ (Q * Q)
#define AT_P (2 * PP * (PP - QQ))
#define AT_Q (2 * QQ * (QQ - PP))

typedef const float Table[6][6];
// For S = 2, and for S = 4.
static Table B_T[2] = {
    {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}},
    {{1, 0, -PP - QQ, 0, 1, 0},
     {0, -Q, -QQ, P, 1, 0},
     {0, Q, -QQ, -P, 1, 0},
     {0, -P, -PP, Q, 1, 0},
     {0, P, -PP, -Q, 1, 0},
     {0, 1, 0, -PP - QQ, 0, 1}},
};
static Table G[2] = {
    {{1, 0, 0}, {.5f, .5f, .5f}, {.5f, -.5f, .5f}, {0, 0, 1}},
    {{1, 0, 0},
     {1 / AT_P, P / AT_P, PP / AT_P},
     {1 / AT_P, -P / AT_P, PP / AT_P},
     {1 / AT_Q, Q / AT_Q, QQ / AT_Q},
     {1 / AT_Q, -Q / AT_Q, QQ / AT_Q},
     {0, 0, 1}},
};
static Table A_T[2] = {
    {{1, 1, 1, 0}, {0, 1, -1, -1}},
    {{1, 1, 1, 1, 1, 0}, {0, P, -P, Q, -Q, 0}, {0, PP, PP, QQ, QQ, 0}, {0, PP / Q, -PP / Q, QQ / P, -QQ / P, 1}},
};

#define TILE_VALUES (1 << 15)  // of one point, at a time: with all points and both sides they stay in the last cache
#define FEWEST_TILES 256

// Multiplies the first `from` x `from` values by a table on both sides, which leaves `to` x `to`. Unrolled, so that the
// compiler drops the zeros.
INLINE void transform(Vec values[36], Table table, bool swapped, const int from, const int to) {
    Vec half[36];
    UNROLLED(int side = 0; side < 2; side++) {
        const int lines = side ? to : from;
        UNROLLED(int line = 0; line < lines; line++)
            UNROLLED(int i = 0; i < to; i++) {
                Vec sum = splat(-0.f);
                UNROLLED(int j = 0; j < from; j++) {
                    float factor = swapped ? table[j][i] : table[i][j];
                    if (factor != 0) sum += factor * (side ? half : values)[line * from + j];
                }
                (side ? values : half)[i * lines + line] = sum;
            }
    }
}

static void transform_input(Vec v[36], int side) {
    side == 4 ? transform(v, B_T[1], 0, 6, 6) : transform(v, B_T[0], 0, 4, 4);
}
static void transform_weight(Vec v[36], int side) {
    side == 4 ? transform(v, G[1], 0, 3, 6) : transform(v, G[0], 0, 3, 4);
}
static void transform_output(Vec v[36], int side) {
    side == 4 ? transform(v, A_T[1], 0, 6, 4) : transform(v, A_T[0], 0, 4, 2);
}
static void weight_back(Vec v[36], int side) { side == 4 ? transform(v, G[1], 1, 6, 3) : transform(v, G[0], 1, 4, 3); }
static void output_back(Vec v[36], int side) {
    side == 4 ? transform(v, A_T[1], 1, 4, 6) : transform(v, A_T[0], 1, 2, 4);
}

// For each point a matrix with `width` columns; the points lie `apart`.
typedef struct {
    float *values;
    long width, apart;
} Points;

typedef struct {
    Convolution c;
    int side, points;
    long down, across, first, tiles;  // tiles in an image; the ones in hand
    bool adds;                        // to the gradient of the weight that earlier tiles gave
    float *from, *to;
    Points weights, inputs, outputs;
} Job;

// The points are more streams than the processor follows by itself.
INLINE void read_points(Vec values[36], const Job *job, Points points, long row, long at, long n) {
    const float *from = points.values + row * points.width + at;
    for (int p = 0; p < job->points; p++, from += points.apart)
        __builtin_prefetch(from + 4 * LANES), values[p] = load(from, n);
}

INLINE void write_points(Vec values[36], const Job *job, Points points, long row, long at, long n) {
    float *to = points.values + row * points.width + at;
    for (int p = 0; p < job->points; p++, to += points.apart)
        __builtin_prefetch(to + 4 * LANES, 1), store(to, n, values[p]);
}

// A vector for each tap, with `n` inputs in its lanes.
INLINE void read_taps(Vec values[9], const float *taps, bool flipped, long n) {
    UNROLLED(int tap = 0; tap < 9; tap++) {
        Vec inputs;
        UNROLLED(int lane = 0; lane < LANES; lane++) inputs[lane] = taps[MIN(lane, n - 1) * 9 + tap];
        values[flipped ? 8 - tap : tap] = inputs;
    }
}

static void move_weights(const Job *job, long span) {
    Vec values[36];
    EACH_ROW(output, span, job->c.outputs, 9 * job->c.inputs)
        EACH_VECTOR(at, n, job->c.inputs) {
            float *taps = job->c.weight + (output * job->c.inputs + at) * 9, *flat = (float *)values;
            if (job->c.pass == TO_WEIGHT) {
                read_points(values, job, job->weights, output, at, n);
                weight_back(values, job->side);
                for (int lane = 0; lane < MIN(n, LANES); lane++)
                    UNROLLED(int tap = 0; tap < 9; tap++) taps[lane * 9 + tap] = flat[tap * LANES + lane];
                continue;
            }
            if (n >= LANES) read_taps(values, taps, job->c.pass == TO_INPUT, LANES);
            else read_taps(values, taps, job->c.pass == TO_INPUT, n);
            transform_weight(values, job->side);
            write_points(values, job, job->weights, output, at, n);
        }
}

// The pixels of a tile with a margin around it, NULL where they lie outside the map. Returns how many there are.
static int find_pixels(const Job *job, long tile, float *map, long channels, int margin, float *pixels[36]) {
    long number = job->first + tile, image = number / (job->down * job->across);
    long top = number / job->across % job->down * job->side, left = number % job->across * job->side;
    int count = 0;
    for (long i = top - margin; i < top + job->side + margin; i++)
        for (long j = left - margin; j < left + job->side + margin; j++) {
            bool inside = i >= 0 && i < job->c.height && j >= 0 && j < job->c.width;
            pixels[count++] = inside ? map + ((image * job->c.height + i) * job->c.width + j) * channels : NULL;
        }
    return count;
}

static void read_tile(const Job *job, long tile, float *map, Points points, int margin) {
    float *pixels[36];
    Vec values[36];
    int count = find_pixels(job, tile, map, points.width, margin, pixels);
    EACH_VECTOR(at, n, points.width) {
        for (int i = 0; i < count; i++) values[i] = pixels[i] ? load(pixels[i] + at, n) : splat(0);
        (margin ? transform_input : output_back)(values, job->side);
        write_points(values, job, points, tile, at, n);
    }
}

static void read_span(const Job *job, long span) {
    EACH_ROW(tile, span, job->tiles, 4 * job->inputs.width) {
        read_tile(job, tile, job->from, job->inputs, 1);
        if (job->c.pass == TO_WEIGHT) read_tile(job, tile, job->to, job->outputs, 0);
    }
}

static void write_span(const Job *job, long span) {
    float *pixels[36];
    Vec values[36];
    EACH_ROW(tile, span, job->tiles, 4 * job->outputs.width) {
        int count = find_pixels(job, tile, job->to, job->outputs.width, 0, pixels);
        EACH_VECTOR(at, n, job->outputs.width) {
            read_points(values, job, job->outputs, tile, at, n);
            transform_output(values, job->side);
            Vec bias = job->c.bias ? load(job->c.bias + at, n) : splat(0);
            for (int i = 0; i < count; i++)
                if (pixels[i]) store(pixels[i] + at, n, values[i] + bias);
        }
    }
}

static void multiply_point(const Job *job, long p) {
    long ins = job->inputs.width, outs = job->outputs.width;
    float *weights = job->weights.values + p * job->weights.apart, *inputs = job->inputs.values + p * job->inputs.apart;
    float *outputs = job->outputs.values + p * job->outputs.apart;
    Matrix right = job->c.pass == FORWARD ? transposed(weights, ins) : plain(weights, outs);
    if (job->c.pass != TO_WEIGHT) multiply((Product){job->tiles, outs, ins, plain(inputs, ins), right, outputs, outs});
    else
        multiply((Product){outs, ins, job->tiles, transposed(outputs, outs), plain(inputs, ins), weights, ins,
                           .add = job->adds});
}

// An odd number of cache lines apart, or all points would compete for one set of the cache.
static Points points_for(long rows, long width) { return (Points){NULL, width, (CEIL_DIV(rows * width, 16) | 1) * 16}; }

// Some images in NCHW, and their copy in NHWC.
typedef struct {
    float *nchw, *nhwc;
    long channels, area;
    bool back;
} Copy;

#define COPIED_PIXELS 256

static void copy_pixels(const Copy *c, long task) {
    long pieces = CEIL_DIV(c->area, COPIED_PIXELS), image = task / pieces, first = task % pieces * COPIED_PIXELS;
    long count = MIN(COPIED_PIXELS, c->area - first);
    float *planes = c->nchw + image * c->channels * c->area + first;
    float *pixels = c->nhwc + (image * c->area + first) * c->channels;
    if (!c->back) transpose(planes, c->area, c->channels, count, pixels, c->channels);
    for (long at = 0; c->back && at < c->channels; at += LANES)  // a few planes at a time, each written in one run
        transpose(pixels + at, c->channels, count, MIN(LANES, c->channels - at), planes + at * c->area, c->area);
}

static void copy_images(Copy c, long images) { parallel(images * CEIL_DIV(c.area, COPIED_PIXELS), copy_pixels, &c); }

static void convolve_tiles(Job *job, long all, long at_once) {
    for (job->first = 0; job->first < all; job->first += at_once, job->adds = true) {
        job->tiles = MIN(at_once, all - job->first);
        parallel(spans(job->tiles, 4 * job->inputs.width), read_span, job);
        parallel(job->points, multiply_point, job);
        if (job->c.pass != TO_WEIGHT) parallel(spans(job->tiles, 4 * job->outputs.width), write_span, job);
    }
}

void convolve_winograd(Convolution c) {
    bool back = c.pass == TO_INPUT;
    int side = c.height > 4 || c.width > 4 ? 4 : 2;  // in small maps the weights cost more than the tiles
    Job job = {c, side, (side + 2) * (side + 2), CEIL_DIV(c.height, side), CEIL_DIV(c.width, side)};
    long each = job.down * job.across, most = MAX(TILE_VALUES / MAX(c.inputs, c.outputs), FEWEST_TILES);
    // NCHW data is copied a few images at a time, so that the copies stay in the cache.
    long images = c.nchw ? CEIL_DIV(c.images, CEIL_DIV(c.images, MAX(most / each, 1))) : c.images;
    long at_once = CEIL_DIV(images * each, CEIL_DIV(images * each, most)), area = c.height * c.width;
    long ins = back ? c.outputs : c.inputs, outs = back ? c.inputs : c.outputs;
    float *from = job.from = back ? c.y : c.x, *to = job.to = back ? c.x : c.y;
    job.weights = points_for(c.outputs, c.inputs);
    job.inputs = points_for(at_once, ins), job.outputs = points_for(at_once, outs);
    long size = job.points * (job.weights.apart + job.inputs.apart + job.outputs.apart);
    if (!(job.weights.values = shared_scratch(size + c.nchw * images * area * (ins + outs)))) return;
    job.inputs.values = job.weights.values + job.points * job.weights.apart;
    job.outputs.values = job.inputs.values + job.points * job.inputs.apart;
    if (c.nchw) job.from = job.weights.values + size, job.to = job.from + images * area * ins;

    if (c.pass != TO_WEIGHT) parallel(spans(c.outputs, 9 * c.inputs), move_weights, &job);
    for (long first = 0; first < c.images; first += images) {
        long count = MIN(images, c.images - first);
        Copy other = {to + first * area * outs, job.to, outs, area, c.pass != TO_WEIGHT};
        if (c.nchw) copy_images((Copy){from + first * area * ins, job.from, ins, area}, count);
        if (c.nchw && !other.back) copy_images(other, count);
        convolve_tiles(&job, count * each, at_once);
        if (c.nchw && other.back) copy_images(other, count);
    }
    if (c.pass == TO_WEIGHT) parallel(spans(c.outputs, 9 * c.inputs), move_weights, &job);
}

// Any convolution of feature maps x (N, inputs, H, W) with a weight (outputs, inputs / groups, KH, KW).
//
// In general a task lays the windows of some output pixels out as the columns of a matrix, and multiplies the weight by
// that. Winograd's method and the kernel for single planes take the cases that they are faster at.
#include "convolution.h"

#define COLUMNS 768  // at a time

typedef struct {
    Pass pass;
    Window window;
    Floats x, weight, y;
    const float *bias;
    long groups, inputs, outputs, depth;  // the last three for one group
    long area, images, pixels, pieces;    // a block has `images` whole maps of y, or one of `pieces` parts of a map
    long blocks, slices, tasks;           // for the gradient of x, a task has one of `slices` parts of the inputs
    float *partial;  // a gradient of the weight for each task
} Job;

typedef struct {
    long image, images, pixel, pixels, input, inputs;
} Block;

// `count` values that lie `step` apart.
INLINE void gather(const float *x, long step, long count, float *to) {
    if (step == 1) EACH_VECTOR(at, n, count) store(to + at, n, load(x + at, n));
    else if (step == 2)
        EACH_VECTOR(at, n, count) {
            Vec even, odd;
            load_pairs(x + 2 * at, 2 * n - 1, &even, &odd);
            store(to + at, n, even);
        }
    else
        for (long at = 0; at < count; at++) to[at] = x[at * step];
}

INLINE void scatter_add(float *x, long step, long count, const float *from) {
    if (step == 1) EACH_VECTOR(at, n, count) add_to(x + at, n, load(from + at, n));
    else if (step == 2)
        EACH_VECTOR(at, n, count) {
            Vec even = load(from + at, n);
            add_to(x + 2 * at, 2 * n - 1, ZIPPED(even, splat(0), 0));
            if (2 * n - 1 > LANES) add_to(x + 2 * at + LANES, 2 * n - 1 - LANES, ZIPPED(even, splat(0), LANES / 2));
        }
    else
        for (long at = 0; at < count; at++) x[at * step] += from[at];
}

// One line of a block's windows from x; or, for the gradient of x, added back into it.
static void lay_out_line(const Job *job, Block b, float *planes, long line, long first, long count, float *to) {
    const Window w = job->window;
    long height = height_of(job->x), width = job->x->width, step = w.stride_across, to_row = b.images * b.pixels;
    for (long down = 0; down < w.height; down++)
        for (long across = 0; across < w.width; across++) {
            long i = line * w.stride_down + down * w.dilation_down - w.top;
            long j = first * step + across * w.dilation_across - w.left;
            long low = MIN(j < 0 ? CEIL_DIV(-j, step) : 0, count);
            long high = i < 0 || i >= height || j >= width ? low : MAX(low, MIN(CEIL_DIV(width - j, step), count));
            for (long channel = 0; channel < b.inputs; channel++) {
                float *tap = to + ((channel * w.height + down) * w.width + across) * to_row;
                float *x = planes + (channel * height + i) * width + j;
                if (job->pass == TO_INPUT) {
                    scatter_add(x + low * step, step, high - low, tap + low);
                    continue;
                }
                fill(tap, low, 0);
                gather(x + low * step, step, high - low, tap + low);
                fill(tap + high, count - high, 0);
            }
        }
}

static bool is_pointwise(const Job *job) {
    const Window w = job->window;
    bool same_size = height_of(job->x) == height_of(job->y) && job->x->width == job->y->width;
    return same_size && w.height * w.width * w.stride_down * w.stride_across == 1;
}

// Between the planes of several images and one matrix with a row for each channel.
static void join_images(const Job *job, Block b, Floats tensor, long first, long channels, float *joined, bool back) {
    for (long image = 0; image < b.images; image++)
        for (long channel = 0; channel < channels; channel++) {
            float *plane = tensor->values + ((b.image + image) * tensor->shape[1] + first + channel) * job->area;
            float *row = joined + (channel * b.images + image) * job->area;
            EACH_VECTOR(at, n, job->area) store((back ? plane : row) + at, n, load((back ? row : plane) + at, n));
        }
}

static void lay_out(const Job *job, Block b, long group, float *windows) {
    long channel = group * job->inputs + b.input, width = job->y->width, plane = area_of(job->x);
    if (is_pointwise(job)) {
        join_images(job, b, job->x, channel, b.inputs, windows, job->pass == TO_INPUT);
        return;
    }
    for (long image = 0; image < b.images; image++) {
        float *planes = job->x->values + ((b.image + image) * job->x->shape[1] + channel) * plane;
        for (long c = 0; job->pass == TO_INPUT && b.pixel == 0 && c < b.inputs; c++)
            fill(planes + c * plane, plane, job->bias ? job->bias[channel + c] : 0);
        for (long done = 0, count; done < b.pixels; done += count) {
            long line = (b.pixel + done) / width, first = (b.pixel + done) % width;
            count = MIN(width - first, b.pixels - done);
            lay_out_line(job, b, planes, line, first, count, windows + image * b.pixels + done);
        }
    }
}

static void add_to_rows(float *values, long rows, long columns, long row, const float *amounts) {
    for (long i = 0; i < rows; i++) EACH_VECTOR(at, n, columns) add_to(values + i * row + at, n, splat(amounts[i]));
}

static void convolve_block(const Job *job, Block b, long group, float *dweight, bool adds) {
    long columns = b.images * b.pixels, outputs = job->outputs, x_row = columns, y_row = columns;
    long taps = job->depth / job->inputs, depth = b.inputs * taps;
    float *windows = thread_scratch((depth + outputs) * columns), *y = windows + depth * columns;
    if (!windows) return;
    bool y_in_place = b.images == 1, x_in_place = y_in_place && is_pointwise(job);
    long place = b.image * job->groups + group;
    if (y_in_place) y = job->y->values + place * outputs * job->area + b.pixel, y_row = job->area;
    if (x_in_place) windows = job->x->values + (place * job->inputs + b.input) * job->area + b.pixel, x_row = job->area;
    if (!x_in_place && job->pass != TO_INPUT) lay_out(job, b, group, windows);
    if (!y_in_place && job->pass != FORWARD) join_images(job, b, job->y, group * outputs, outputs, y, false);

    float *weight = job->pass == TO_WEIGHT ? dweight : job->weight->values;
    weight += group * outputs * job->depth + b.input * taps;
    (job->tasks == 1 ? multiply_in_parallel : multiply)(
        job->pass == FORWARD ? (Product){outputs, columns, depth, plain(weight, depth), plain(windows, x_row), y, y_row}
        : job->pass == TO_INPUT
            ? (Product){depth, columns, outputs, transposed(weight, job->depth), plain(y, y_row), windows, x_row}
            : (Product){outputs, depth, columns, plain(y, y_row), transposed(windows, x_row), weight, depth,
                        .add = adds});
    if (job->bias && job->pass == FORWARD) add_to_rows(y, outputs, columns, y_row, job->bias + group * outputs);
    if (job->bias && job->pass == TO_INPUT && is_pointwise(job))
        add_to_rows(windows, depth, columns, x_row, job->bias + group * job->inputs + b.input);

    if (!x_in_place && job->pass == TO_INPUT) lay_out(job, b, group, windows);
    if (!y_in_place && job->pass == FORWARD) join_images(job, b, job->y, group * outputs, outputs, y, true);
}

static void convolve_blocks(const Job *job, long task) {
    long slice = task % job->slices, part = task / job->slices, parts = job->tasks / job->slices;
    long first = job->blocks * part / parts, end = job->blocks * (part + 1) / parts;
    float *dweight = job->pass == TO_WEIGHT ? job->partial + task * job->weight->size : NULL;
    for (long number = first; number < end; number++) {
        Block b = {.image = number / job->pieces * job->images, .pixel = number % job->pieces * job->pixels};
        b.images = MIN(job->images, job->x->shape[0] - b.image), b.pixels = MIN(job->pixels, job->area - b.pixel);
        b.input = job->inputs * slice / job->slices, b.inputs = job->inputs * (slice + 1) / job->slices - b.input;
        for (long group = 0; group < job->groups; group++) convolve_block(job, b, group, dweight, number > first);
    }
}

static void convolve_by_columns(Pass pass, Window window, Floats x, Floats weight, const float *bias, Floats y) {
    long images = x->shape[0], groups = x->shape[1] / weight->shape[1], area = area_of(y);
    long depth = weight->size / weight->shape[0], threads = thread_count();
    Job job = {pass, window, x, weight, y, bias, groups, weight->shape[1], y->shape[1] / groups, depth, area};
    job.images = MAX(1, MIN((COLUMNS + area / 2) / area, images / threads));
    job.pixels = area <= 2 * COLUMNS ? area : COLUMNS;
    job.pieces = CEIL_DIV(area, job.pixels);
    job.tasks = job.blocks = CEIL_DIV(images, job.images) * job.pieces;
    job.slices = 1;
    if (pass == TO_INPUT) {  // windows overlap, so one task adds all of a plane's
        job.slices = MIN(CEIL_DIV(threads, job.blocks / job.pieces), job.inputs);
        job.tasks = job.blocks / job.pieces * job.slices;
    }
    if (pass == TO_WEIGHT) {
        job.tasks = MIN(job.blocks, weight->size < 1 << 18 ? 4 * threads : threads);
        if (!(job.partial = shared_scratch(job.tasks * weight->size))) return;
    }
    parallel(job.tasks, convolve_blocks, &job);
    if (pass == TO_WEIGHT) sum_rows(job.partial, job.tasks, weight->size, weight->values);
}

void convolve_planes(Pass pass, Floats x, Floats weight, Ints window, const float *bias, Floats y) {
    static const Window same_three = {3, 3, 1, 1, 1, 1, 1, 1};
    const Window w = placed(window, x, y);
    long inputs = x->shape[1], height = height_of(x), width = x->width, outputs = y->shape[1];
    bool three = !memcmp(&w, &same_three, sizeof w) && height_of(y) == height && y->width == width;
    if (weight->shape[1] == 1 && inputs == outputs) convolve_each_plane(pass, w, x, weight, bias, y);
    else if (three && weight->shape[1] == inputs && MIN(inputs, outputs) >= 16)
        convolve_winograd((Convolution){pass, x->shape[0], height, width, inputs, height, width, outputs, 3, 1,
                                        x->values, weight->values, y->values, .bias = bias, .nchw = true});
    else convolve_by_columns(pass, w, x, weight, bias, y);
}

typedef struct {
    Floats y, bias;
} Bias;

static void sum_planes(const Bias *job, long span) {
    long channels = job->bias->size, images = job->y->shape[0], area = area_of(job->y);
    EACH_ROW(channel, span, channels, images * area) {
        double total = 0;
        for (long image = 0; image < images; image++) {
            Vec sum = {0};
            EACH_VECTOR(at, n, area) sum += load(job->y->values + (image * channels + channel) * area + at, n);
            total += sum_of(sum);
        }
        job->bias->values[channel] = total;
    }
}

KERNEL(nchw_convolution, Floats x, Floats weight, Ints window, Floats y) {
    convolve_planes(FORWARD, x, weight, window, NULL, y);
}

KERNEL(nchw_convolution_with_bias, Floats x, Floats weight, Ints window, Floats bias, Floats y) {
    convolve_planes(FORWARD, x, weight, window, bias->values, y);
}

KERNEL(nchw_convolution_to_input, Floats x, Floats weight, Ints window, Floats dy, Floats dx) {
    convolve_planes(TO_INPUT, dx, weight, window, NULL, dy);
}

KERNEL(nchw_convolution_to_weight, Floats x, Floats weight, Ints window, Floats dy, Floats dweight) {
    convolve_planes(TO_WEIGHT, x, dweight, window, NULL, dy);
}

KERNEL(nchw_convolution_to_bias, Floats dy, Floats dbias) {
    parallel(spans(dbias->size, dy->size / dbias->size), sum_planes, (&(Bias){dy, dbias}));
}

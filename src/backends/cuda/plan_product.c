// Matrix products, and convolutions as products.
#include "backends/cuda/plan.h"
#include "backends/cuda/tiling.h"

_Static_assert((int)AB_CONV_WEIGHTS == AB_MATMUL_B && (int)AB_CONV_BIAS == AB_MATMUL_BIAS &&
                   (int)AB_CONV_ADDEND == AB_MATMUL_ADDEND,
               "the same kernels serve both");

// A product on its way to a call. Both operands of `step` are rows of chunks along the summed axis.
typedef struct product {
    ab_step step;
    ab_product_args args;
    int64_t batch, rows, columns, chunks;
    bool convolution;
} product;

static int64_t stride_in_chunks(const ab_layout *layout, int axis) {
    return layout->strides[axis] / ab_chunk_width(layout->dtype);
}

// A kernel reaches into a matrix, or into all of a convolution's images, by 32-bit counts of chunks.
static ab_status check_reach(const ab_layout *layout, int axes) {
    int64_t reach = 0;
    for (int axis = layout->rank - axes; axis < layout->rank; axis++)
        reach += layout->dims[axis] * layout->strides[axis];
    return ab_cuda_check_count(reach / ab_chunk_width(layout->dtype), "16-byte units in an operand");
}

static ab_status prepare(ab_cuda_planner *planner, const ab_step *step, product *made) {
    *made = (product){.step = *step, .batch = 1, .columns = ab_layout_last_dim(&step->output.layout)};
    ab_operand *a = &made->step.inputs[AB_MATMUL_A], *b = &made->step.inputs[AB_MATMUL_B];
    *b = ab_weight_rows(step->primitive.kind, b);
    AB_TRY(ab_cuda_make_chunked(planner, a));
    AB_TRY(ab_cuda_make_chunked(planner, b));
    made->chunks = ab_ceil_div(ab_layout_last_dim(&a->layout), ab_chunk_width(a->layout.dtype));
    made->args.constant_b = b->slot == AB_SLOT_WEIGHTS;
    int axes = step->primitive.kind == AB_CONV ? 4 : 2;
    AB_TRY(check_reach(&a->layout, axes));
    return check_reach(&b->layout, axes);
}

static size_t shared_bytes(ab_cuda_tile_shape shape, int64_t steps) {
    int64_t stages = ab_min(shape.stages, steps) * (shape.rows + shape.columns) * AB_STEP_CHUNKS * AB_CHUNK;
    int64_t sums = (int64_t)sizeof(float) * shape.parts * shape.rows * (shape.columns + AB_TILE_PADDING);
    return (size_t)ab_max(stages, sums);
}

static ab_cuda_call tiled_call(const ab_cuda_planner *planner, product *made) {
    ab_cuda_problem problem = {made->batch,
                               made->rows,
                               made->columns,
                               ab_ceil_div(made->chunks, AB_STEP_CHUNKS),
                               ab_cuda_math_of(made->step.output.layout.dtype),
                               made->convolution,
                               planner->options.reproducible};
    if (problem.math == AB_MATH_F32 && planner->options.tf32)
        problem.math = AB_MATH_TF32;
    ab_cuda_tiling tiling = ab_cuda_choose_tiling(&planner->chip, &problem);
    ab_cuda_tile_shape shape = ab_cuda_shape_of(tiling.tile);
    int64_t row_tiles = ab_ceil_div(made->rows, shape.rows),
            column_tiles = ab_ceil_div(made->columns, shape.columns);
    made->args.row_tiles = ab_cuda_divisor(row_tiles);
    made->args.column_tiles = ab_cuda_divisor(column_tiles);
    made->args.rows_first = made->rows < made->columns; // the larger operand then leaves memory only once
    made->args.steps_per_split = (int32_t)ab_ceil_div(problem.steps, tiling.splits);

    ab_cuda_call call = ab_cuda_call_of(
        &made->step, ab_cuda_product_kernel(problem.math, tiling.tile, made->convolution), 0, shape.threads);
    call.grid[0] = made->batch * row_tiles * column_tiles;
    call.grid[2] = tiling.splits;
    call.starts_late = ab_cuda_should_start_late(&problem, tiling);
    call.shared_bytes = shared_bytes(shape, made->args.steps_per_split);
    return call;
}

static ab_cuda_call few_rows_call(const product *made) {
    ab_cuda_kernel kernel = ab_cuda_typed_kernel(AB_KERNEL_few_rows_f32, made->step.output.layout.dtype);
    ab_cuda_call call =
        ab_cuda_call_of(&made->step, kernel, made->columns * AB_WARP, AB_FEW_ROWS_COLUMNS * AB_WARP);
    call.block[1] = (int)made->rows;
    return call;
}

static ab_status add_product(ab_cuda_planner *planner, product *made) {
    AB_TRY(ab_cuda_check_count(ab_max(made->rows, ab_max(made->columns, made->chunks)), "rows or columns"));
    made->args.rows = (int32_t)made->rows;
    made->args.columns = (int32_t)made->columns;
    made->args.chunks = (int32_t)made->chunks;
    bool few_rows =
        made->rows <= AB_FEW_ROWS && made->batch == 1 && !made->convolution && !planner->options.reproducible;
    ab_cuda_call call = few_rows ? few_rows_call(made) : tiled_call(planner, made);
    call.args.product = made->args;
    return ab_cuda_add_call(planner, &call);
}

ab_status ab_cuda_plan_matmul(ab_cuda_planner *planner, const ab_step *step) {
    product made;
    AB_TRY(prepare(planner, step, &made));
    const ab_layout *a = &made.step.inputs[AB_MATMUL_A].layout, *b = &made.step.inputs[AB_MATMUL_B].layout;
    const ab_layout *addend = &step->inputs[AB_MATMUL_ADDEND].layout;
    int leading = a->rank - 2;
    for (int axis = 0; axis < leading; axis++) {
        made.batch *= a->dims[axis];
        made.args.a_batch.along[axis] = stride_in_chunks(a, axis);
        made.args.b_batch.along[axis] = stride_in_chunks(b, axis);
        made.args.addend_batch.along[axis] = addend->strides[axis];
    }
    made.rows = a->dims[leading];
    made.args.batch = ab_cuda_axes(a, leading);
    made.args.a_stride = (uint32_t)stride_in_chunks(a, leading);
    made.args.b_stride = (uint32_t)stride_in_chunks(b, leading);
    made.args.addend_stride = addend->strides[leading];
    made.args.scale = step->primitive.matmul.scale;
    made.args.activation = step->primitive.matmul.activation;
    return add_product(planner, &made);
}

// Whether every window is one pixel, and the pixels are evenly spaced: then x is a matrix as it lies.
static bool is_pointwise(const ab_window *window, const ab_layout *x, const ab_layout *output,
                         ab_layout *pixels) {
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 1 || window->stride[axis] != 1 || window->pad_before[axis] != 0 ||
            output->dims[1 + axis] != x->dims[1 + axis])
            return false;
    *pixels = ab_layout_some_axes(x, 0, 3);
    ab_layouts_coalesce(pixels, 1);
    return pixels->rank == 1;
}

ab_status ab_cuda_plan_conv(ab_cuda_planner *planner, const ab_step *step) {
    const ab_conv_params *conv = &step->primitive.conv;
    if (conv->groups != 1)
        return ab_cuda_plan_window(planner, step);
    product made;
    AB_TRY(prepare(planner, step, &made));
    const ab_layout *x = &made.step.inputs[AB_CONV_X].layout, *output = &step->output.layout;
    AB_TRY(ab_cuda_check_count(ab_max(x->dims[1], x->dims[2]), "pixels along a side"));
    made.args.image = (ab_image){
        .height = (uint32_t)x->dims[1],
        .width = (uint32_t)x->dims[2],
        .strides = {(uint32_t)stride_in_chunks(x, 0), (uint32_t)stride_in_chunks(x, 1),
                    (uint32_t)stride_in_chunks(x, 2)},
        .out_height = ab_cuda_divisor(output->dims[1]),
        .out_width = ab_cuda_divisor(output->dims[2]),
        .pixel_chunks = ab_cuda_divisor(made.chunks),
        .window_width = ab_cuda_divisor(conv->window.size[1]),
        .window = conv->window,
    };
    ab_layout pixels;
    made.convolution = !is_pointwise(&conv->window, x, output, &pixels);
    made.rows = ab_layout_elements(output) / made.columns;
    made.chunks *= (int64_t)conv->window.size[0] * conv->window.size[1];
    made.args.a_stride = made.convolution ? 0 : (uint32_t)stride_in_chunks(&pixels, 0);
    made.args.b_stride = (uint32_t)made.chunks;
    made.args.addend_stride = made.columns;
    made.args.scale = 1;
    made.args.activation = conv->activation;
    return add_product(planner, &made);
}

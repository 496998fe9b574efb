// Matmuls of floats by weights of a few bits. One or two rows are bound by reading the weights, which they
// unpack in registers. More rows share pieces that are unpacked into the cache, for the float32 microkernel.
// Both ways give the bits of a float32 matmul by the unpacked weights.
#include "backends/cpu/kernels/weight_only.h"

#include <string.h>

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/partition.h"

enum { PIECE_FLOATS = 6 * 1024 }; // of unpacked weights, which stay in the first-level cache
_Static_assert(PIECE_FLOATS % (AB_MAX_PANEL_WIDTH * AB_WEIGHT_BLOCK_UNIT) == 0, "a piece has whole words");

typedef struct weight_only_plan {
    const ab_simd *simd;
    ab_weight_only_params params;
    ab_partition partition;
    int64_t depth, panel_words, a_stride, residual_stride;
} weight_only_plan;

typedef struct task_memory {
    float floats[PIECE_FLOATS]; // the weights or the sums
    const float *rows[AB_MOST_TASK_ROWS];
} task_memory;

static int64_t panel_width(const ab_simd *simd) {
    return (int64_t)AB_WEIGHT_ONLY_VECTORS * simd->lanes;
}

static int64_t words_in_column(const ab_layout *b) {
    return ab_ceil_div(b->dims[0], sizeof(uint32_t));
}

size_t ab_weight_only_packed_size(const ab_simd *simd, const ab_layout *b) {
    return (size_t)(words_in_column(b) * ab_round_up(b->dims[1], panel_width(simd))) * sizeof(uint32_t);
}

void ab_weight_only_pack(const ab_simd *simd, const ab_layout *b, const uint8_t *data, uint32_t *packed) {
    const int64_t width = panel_width(simd), size = sizeof *packed;
    memset(packed, 0, ab_weight_only_packed_size(simd, b));
    for (int64_t first = 0; first < b->dims[1]; first += width) {
        int64_t columns = ab_min(width, b->dims[1] - first);
        for (int64_t byte = 0; byte < b->dims[0]; byte += size, packed += width)
            ab_interleave(1, ab_min(size, b->dims[0] - byte), columns,
                          data + byte * b->strides[0] + first * b->strides[1],
                          (ab_matrix_strides){b->strides[0], b->strides[1]}, packed);
    }
}

static void multiply_in_pieces(const weight_only_plan *plan, const ab_packed_panel *panel, const float *a,
                               ab_gemm gemm, task_memory *memory) {
    const int64_t width = panel_width(plan->simd), most = PIECE_FLOATS / width;
    const ab_epilogue epilogue = gemm.epilogue;
    int64_t done = 0;
    gemm.b = memory->floats;
    gemm.b_stride = width;
    gemm.b_is_cached = true;
    do {
        gemm.depth = gemm.segment_depth = ab_min(most, plan->depth - done);
        gemm.accumulates = done > 0;
        plan->simd->unpack(panel, done, gemm.depth, memory->floats);
        ab_point_at_rows(ab_optional_at(a, done), plan->a_stride, gemm.rows, memory->rows);
        done += gemm.depth;
        gemm.epilogue = done == plan->depth ? epilogue : (ab_epilogue){.scale = 1};
        ab_gemm_run(plan->simd, &gemm, (ab_span){0, ab_ceil_div(gemm.columns, plan->simd->panel_width)});
    } while (done < plan->depth);
}

static void weight_only_task(const ab_call *call, int64_t index, void *workspace) {
    const weight_only_plan *plan = call->plan;
    task_memory *memory = workspace;
    const ab_partition_task task = ab_partition_task_at(&plan->partition, call, index);
    const int64_t width = panel_width(plan->simd), columns = plan->partition.columns,
                  end = task.columns.first + task.columns.count;
    const float *a = ab_optional_at(call->inputs[AB_MATMUL_A], task.rows.first * plan->a_stride);
    const uint8_t *zeros = call->inputs[AB_WEIGHT_ONLY_ZEROS];
    for (int64_t first = task.columns.first; first < end; first += width) {
        const ab_packed_panel panel = {(const uint32_t *)call->inputs[AB_MATMUL_B] +
                                           first / width * plan->panel_words,
                                       ab_optional_at(call->inputs[AB_WEIGHT_ONLY_SCALES], first),
                                       zeros ? zeros + first : NULL,
                                       columns,
                                       ab_min(width, end - first),
                                       plan->params.bits,
                                       plan->params.block};
        const ab_gemm gemm = {memory->rows,
                              task.rows.count,
                              1,
                              .columns = panel.columns,
                              .c = (float *)call->output + task.rows.first * columns + first,
                              .c_stride = columns,
                              .epilogue = {1, plan->params.epilogue,
                                           ab_optional_at(call->inputs[AB_MATMUL_BIAS], first),
                                           ab_optional_at(call->inputs[AB_MATMUL_RESIDUAL],
                                                          task.rows.first * plan->residual_stride + first),
                                           plan->residual_stride}};
        if (gemm.rows > AB_WEIGHT_ONLY_ROWS) {
            multiply_in_pieces(plan, &panel, a, gemm, memory);
            continue;
        }
        ab_point_at_rows(a, plan->a_stride, gemm.rows, memory->rows);
        plan->simd->multiply_packed(&panel, memory->rows, gemm.rows, plan->depth, memory->floats);
        plan->simd->finish(&gemm.epilogue, memory->floats, gemm.rows, gemm.columns, gemm.c, gemm.c_stride);
    }
}

typedef struct packing_plan {
    const ab_simd *simd;
    ab_layout b;
} packing_plan;

static void packing_task(const ab_call *call, int64_t task, void *workspace) {
    (void)task, (void)workspace;
    const packing_plan *plan = call->plan;
    ab_weight_only_pack(plan->simd, &plan->b, call->inputs[0], call->output);
}

ab_status ab_plan_weight_only_matmul(ab_planner *planner, const ab_step *given) {
    ab_step step = *given;
    const ab_simd *simd = planner->target.simd;
    const ab_layout *a = &given->inputs[AB_MATMUL_A].layout, *b = &given->inputs[AB_MATMUL_B].layout;
    if (!step.inputs[AB_MATMUL_B].packed)
        AB_TRY(ab_plan_repacking(planner, &step.inputs[AB_MATMUL_B], ab_weight_only_packed_size(simd, b),
                                 packing_task, 1, &(packing_plan){simd, *b}, sizeof(packing_plan)));
    weight_only_plan plan = {
        simd,
        step.primitive.weight_only,
        {.count = 1, .rows = a->dims[0], .columns = b->dims[1], .most_rows = AB_MOST_TASK_ROWS, .aspect = 1},
        .depth = a->dims[1],
        .panel_words = words_in_column(b) * panel_width(simd),
        .a_stride = a->strides[0],
        .residual_stride = step.inputs[AB_MATMUL_RESIDUAL].layout.strides[0]};
    ab_partition_choose(&planner->target, plan.depth * (int64_t)sizeof(float), AB_TILE_ROWS, &plan.partition);
    return ab_plan_partitioned(planner, &step, weight_only_task, &plan.partition, &plan, sizeof plan);
}

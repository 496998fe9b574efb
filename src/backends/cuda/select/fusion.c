#include "backends/cuda/select/fusion.h"

#include <string.h>

enum {
    // Each block of a GEMM works out the norm for itself, which pays only while they run in a wave or two.
    MOST_NORM_BLOCKS_PER_SM = 4,
    // Each block of paged attention rotates all the new keys that it sees, which in a prompt are many.
    MOST_ROTATED_TOKENS = 64,
    // Larger weights keep the memory busy by themselves.
    MOST_PREFETCHED_BYTES = 4 << 20,
};

typedef struct byte_range {
    int64_t first, end;
} byte_range;

static byte_range range_of(const ab_operand *operand) {
    const ab_layout *layout = &operand->layout;
    int64_t size = (int64_t)ab_dtype_size(layout->dtype);
    byte_range range = {(int64_t)operand->offset, (int64_t)operand->offset + size};
    for (int axis = 0; axis < layout->rank; axis++) {
        int64_t reach = (layout->dims[axis] - 1) * layout->strides[axis] * size;
        *(reach < 0 ? &range.first : &range.end) += reach;
    }
    return range;
}

static bool overlap(const ab_operand *a, const ab_operand *b) {
    if (!ab_operand_present(a) || !ab_operand_present(b) || a->slot != b->slot)
        return false;
    byte_range of_a = range_of(a), of_b = range_of(b);
    return of_a.first < of_b.end && of_b.first < of_a.end;
}

static int count_readers(const ab_step *reader, const ab_operand *operand) {
    int count = 0;
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        count += overlap(&reader->inputs[i], operand);
    return count;
}

// Whether `input` is just the step's output, with the same elements in the same order.
static bool is_output_of(const ab_step *step, const ab_operand *input) {
    return ab_operand_present(input) && input->slot == step->output.slot &&
           input->offset == step->output.offset && ab_layout_is_dense(&input->layout) &&
           ab_layout_elements(&input->layout) == ab_layout_elements(&step->output.layout);
}

// An absorbed step's output is never written, so it must be dead once `last` has run. Its inputs are read
// later than planned, and `last` may have been given their memory.
static bool can_absorb(const ab_step *step, const ab_step *last) {
    return step && last && step->lifetime > 0 && step + step->lifetime <= last &&
           count_readers(step, &last->output) == 0;
}

static bool is_skinny(const ab_cuda_call *call) {
    return call->step && call->step->primitive.kind == AB_MATMUL &&
           (call->kernel == AB_KERNEL_gemm_skinny_f16 || call->kernel == AB_KERNEL_gemm_skinny_bf16);
}

static bool same_place(ab_cuda_location a, ab_cuda_location b) {
    return a.slot == b.slot && a.offset == b.offset;
}

// The two products of a gated linear unit.
static bool absorb_product(ab_cuda_call *call, const ab_cuda_call *before) {
    if (!is_skinny(call) || !is_skinny(before) || !can_absorb(before->step, call->step))
        return false;
    const ab_gemm_args *own = &call->args.gemm, *other = &before->args.gemm;
    if (!own->activation.gated || !is_output_of(before->step, &call->step->inputs[AB_MATMUL_RESIDUAL]) ||
        count_readers(call->step, &before->step->output) != 1 ||
        before->step->primitive.matmul.epilogue.activation != AB_ACTIVATION_NONE ||
        before->inputs[AB_MATMUL_RESIDUAL].present || before->inputs[AB_SKINNY_SECOND_B].present ||
        !same_place(call->inputs[AB_MATMUL_A], before->inputs[AB_MATMUL_A]) || own->rows != other->rows ||
        ab_layout_last_dim(&call->step->inputs[AB_MATMUL_A].layout) !=
            ab_layout_last_dim(&before->step->inputs[AB_MATMUL_A].layout) ||
        own->a_stride != other->a_stride || own->b_stride != other->b_stride || own->scale != other->scale ||
        own->constant_b != other->constant_b)
        return false;
    call->inputs[AB_SKINNY_SECOND_B] = before->inputs[AB_MATMUL_B];
    call->inputs[AB_SKINNY_SECOND_BIAS] = before->inputs[AB_MATMUL_BIAS];
    call->inputs[AB_MATMUL_RESIDUAL].present = false;
    call->grid[0] = ab_ceil_div(own->columns, AB_SKINNY_SIDE / 2);
    return true;
}

static bool absorb_norm(const ab_cuda_chip *chip, ab_cuda_call *call, const ab_cuda_call *before) {
    bool is_bfloat16 = before->kernel == AB_KERNEL_short_norm_bf16;
    if (!is_skinny(call) || !(is_bfloat16 || before->kernel == AB_KERNEL_short_norm_f16) ||
        !can_absorb(before->step, call->step))
        return false;
    const ab_rows_args *norm = &before->args.rows;
    ab_gemm_args *gemm = &call->args.gemm;
    for (const ab_step *reader = before->step + 1; reader <= call->step; reader++)
        if (count_readers(reader, &before->step->output) != 1)
            return false;
    if (!is_output_of(before->step, &call->step->inputs[AB_MATMUL_A]) || norm->rows != gemm->rows ||
        norm->axes.rank != 1 || (norm->rows > 1 && norm->x.along[0] != norm->width) ||
        before->inputs[AB_NORM_RESIDUAL].present ||
        call->grid[0] * call->grid[1] > (int64_t)MOST_NORM_BLOCKS_PER_SM * chip->multiprocessors)
        return false;
    call->kernel = is_bfloat16 ? AB_KERNEL_norm_gemm_skinny_bf16 : AB_KERNEL_norm_gemm_skinny_f16;
    call->inputs[AB_MATMUL_A] = before->inputs[AB_NORM_X];
    call->inputs[AB_SKINNY_NORM_SCALE] = before->inputs[AB_NORM_SCALE];
    call->inputs[AB_SKINNY_NORM_BIAS] = before->inputs[AB_NORM_BIAS];
    gemm->norm = norm->norm;
    return true;
}

// RoPE, as graph/passes/fuse/rotations.c leaves it: x cos + y sin over [tokens, heads, 2, half a head].
typedef struct rotation {
    const ab_operand *x, *cos, *y, *sin;
} rotation;

// Gives the operand's strides along those four axes. It returns false unless its rows are aligned vectors.
static bool strides_in_halves(const ab_operand *operand, const int64_t *dims, int64_t strides[4]) {
    const int64_t halves[] = {dims[0], dims[1], 2, dims[2] / 2};
    ab_layout layout;
    if (!ab_layout_reshape(&operand->layout, 4, halves, &layout))
        return false;
    for (int axis = 0; axis < 4; axis++)
        strides[axis] = halves[axis] == 1 ? 0 : layout.strides[axis];
    return operand->offset % AB_VECTOR_BYTES == 0 && (strides[0] | strides[1] | halves[3]) % AB_VEC8 == 0 &&
           strides[3] == 1;
}

// Gives the strides of x, cos and sin along the tokens and the heads.
static bool is_rotation(const rotation *turn, const int64_t *dims, int32_t strides[3][2]) {
    const ab_operand *operands[] = {turn->x, turn->cos, turn->sin};
    const int64_t half = dims[2] / 2;
    int64_t own[4];
    for (int i = 0; i < 3; i++) {
        if (!strides_in_halves(operands[i], dims, own) || own[2] != half || (i > 0 && own[1] != 0))
            return false;
        strides[i][0] = (int32_t)own[0];
        strides[i][1] = (int32_t)own[1];
    }
    return strides_in_halves(turn->y, dims, own) && own[2] == -half && own[0] == strides[0][0] &&
           own[1] == strides[0][1] && turn->y->slot == turn->x->slot &&
           turn->y->offset == turn->x->offset + (size_t)half * ab_dtype_size(turn->x->layout.dtype);
}

// The terms, and the factors of each, may come in either order.
static bool match_rotation(const ab_cuda_call *call, const int64_t *dims, rotation *turn,
                           int32_t strides[3][2]) {
    const ab_operand *factors[AB_AFFINE_FACTORS];
    if ((call->kernel != AB_KERNEL_affine_f16 && call->kernel != AB_KERNEL_affine_bf16) ||
        call->args.affine.is_activated)
        return false;
    for (int i = 0; i < AB_AFFINE_FACTORS; i++) {
        if (call->args.affine.factors[i].kind != AB_FACTOR_VECTOR)
            return false;
        factors[i] = &call->step->inputs[call->args.affine.factors[i].from.input];
    }
    for (int x = 0; x < AB_AFFINE_FACTORS; x++) {
        for (int y = x < 2 ? 2 : 0, end = y + 2; y < end; y++) {
            *turn = (rotation){factors[x], factors[x ^ 1], factors[y], factors[y ^ 1]};
            if (is_rotation(turn, dims, strides))
                return true;
        }
    }
    return false;
}

// Makes the call read what `before` would rotate, if that gives its Q or its K. Returns which, or else -1.
static int absorb_rotation(ab_cuda_call *call, const ab_cuda_call *before) {
    const ab_step *step = call->step;
    if (!can_absorb(before->step, step) || count_readers(step, &before->step->output) != 1)
        return -1;
    int position = is_output_of(before->step, &step->inputs[AB_PAGED_Q]) ? AB_PAGED_Q : AB_PAGED_K;
    rotation turn;
    int32_t strides[3][2];
    if (!is_output_of(before->step, &step->inputs[position]) ||
        !match_rotation(before, step->inputs[position].layout.dims, &turn, strides))
        return -1;
    call->inputs[position] = ab_cuda_locate(turn.x);
    call->inputs[AB_PAGED_COS] = ab_cuda_locate(turn.cos);
    call->inputs[AB_PAGED_SIN] = ab_cuda_locate(turn.sin);
    memcpy(call->args.paged.strides[position], strides[0], sizeof strides[0]);
    memcpy(call->args.paged.strides[AB_PAGED_COS], strides[1], 2 * sizeof strides[1]);
    return position;
}

// The kernel rotates both Q and K, by the same tables, or neither.
static bool absorb_rotations(ab_cuda_call *call, const ab_cuda_call before[2]) {
    if (!call->step || call->kernel < AB_KERNEL_paged_64_f16 || call->kernel > AB_KERNEL_paged_128_bf16 ||
        call->args.paged.tokens.value > MOST_ROTATED_TOKENS)
        return false;
    ab_cuda_call one = *call;
    int first = absorb_rotation(&one, &before[0]);
    ab_cuda_call both = one;
    int second = absorb_rotation(&both, &before[1]);
    if (first < 0 || second < 0 || first == second ||
        count_readers(before[1].step, &before[0].step->output) != 0)
        return false;
    for (int table = AB_PAGED_COS; table <= AB_PAGED_SIN; table++)
        if (!same_place(one.inputs[table], both.inputs[table]) ||
            one.args.paged.strides[table][0] != both.args.paged.strides[table][0])
            return false;
    *call = both;
    return true;
}

// Has a norm also round its result for the FP8 GEMM that reads it. The scratch memory is free by then.
static bool round_in_norm(ab_cuda_call *norm, const ab_cuda_call *rounding) {
    if (norm->kernel != AB_KERNEL_short_norm_f16 || !norm->step ||
        !is_output_of(norm->step, &rounding->step->inputs[AB_MATMUL_A]) ||
        norm->args.rows.width != rounding->args.rows.width || norm->args.rows.width % AB_VECTOR_BYTES != 0)
        return false;
    norm->kernel = AB_KERNEL_short_norm_float8;
    norm->inputs[AB_FLOAT8_BYTES] = rounding->output;
    norm->inputs[AB_FLOAT8_ROWS] = rounding->inputs[AB_FLOAT8_ROWS];
    return true;
}

static bool never_grows(ab_activation activation) {
    return activation == AB_ACTIVATION_NONE || activation == AB_ACTIVATION_RELU ||
           activation == AB_ACTIVATION_GELU || activation == AB_ACTIVATION_GELU_TANH ||
           activation == AB_ACTIVATION_SILU || activation == AB_ACTIVATION_HARD_SWISH;
}

// Has one FP8 GEMM write the next one's A, in the room of its own output. It scales its rows by a bound,
// for which it needs the norms that only rounding gives.
static bool round_in_gemm(ab_cuda_call *first, ab_cuda_call *second) {
    const ab_step *step = first->step;
    const ab_gemm_args *args = &first->args.gemm;
    if (!ab_cuda_is_tma_kernel(first->kernel) || ab_cuda_gemm_of(first->kernel).math != AB_MATH_E4M3 ||
        !args->tma_epilogue || first->inputs[AB_FLOAT8_ROWS].slot != AB_SLOT_SCRATCH ||
        first->inputs[AB_MATMUL_RESIDUAL].present ||
        !never_grows(step->primitive.matmul.epilogue.activation) || step->lifetime != 1 ||
        step + 1 != second->step || count_readers(second->step, &step->output) != 1 ||
        !is_output_of(step, &second->step->inputs[AB_MATMUL_A]) || args->rows != second->args.gemm.rows ||
        args->columns % AB_VECTOR_BYTES != 0)
        return false;
    ab_cuda_location rows = second->inputs[AB_MATMUL_A] = first->output;
    rows.offset += (size_t)args->rows * (size_t)args->columns;
    second->inputs[AB_FLOAT8_ROWS] = first->inputs[AB_FLOAT8_OUTPUT_ROWS] = rows;
    return true;
}

// Returns how many of the `count` earlier calls remain.
static size_t absorb(const ab_cuda_selector *selector, ab_cuda_call *call, ab_cuda_call *earlier,
                     size_t count) {
    if (count >= 2 && earlier[count - 1].kernel == AB_KERNEL_round_to_float8)
        return count - (round_in_norm(&earlier[count - 2], &earlier[count - 1]) ||
                        (!selector->base.options.reproducible && round_in_gemm(&earlier[count - 2], call)));
    if (count >= 2 && absorb_rotations(call, &earlier[count - 2])) {
        call->args.paged.early_table = count > 2;
        return count - 2;
    }
    count -= count > 0 && absorb_product(call, &earlier[count - 1]);
    return count - (count > 0 && absorb_norm(&selector->chip, call, &earlier[count - 1]));
}

static bool reads_weights(const ab_cuda_call *call) {
    return call->kernel >= AB_KERNEL_gemm_skinny_f16 && call->kernel <= AB_KERNEL_norm_gemm_skinny_bf16 &&
           call->args.gemm.constant_b;
}

// This gains 4% where several streams share the memory, and costs a lone row 2%.
static void prefetch_weights(ab_cuda_call *call, const ab_cuda_call *next) {
    const int positions[] = {AB_MATMUL_B, AB_SKINNY_SECOND_B};
    const ab_gemm_args *gemm = &next->args.gemm;
    const int64_t bytes = ((int64_t)(gemm->columns - 1) * gemm->b_stride + gemm->vectors) * AB_VECTOR_BYTES;
    for (int i = 0; i < 2 && bytes <= MOST_PREFETCHED_BYTES && next->inputs[positions[i]].present; i++) {
        call->args.gemm.next_weights[i].offset =
            (int64_t)next->inputs[positions[i]].offset - (int64_t)call->inputs[AB_MATMUL_B].offset;
        call->args.gemm.next_weights[i].lines = (int32_t)(bytes / AB_LINE_BYTES);
    }
}

void ab_cuda_fuse_calls(ab_cuda_selector *selector) {
    ab_cuda_call *calls = selector->program->calls.items, *previous = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < selector->program->calls.count; i++) {
        ab_cuda_call call = calls[i];
        kept = absorb(selector, &call, calls, kept);
        calls[kept++] = call;
    }
    selector->program->calls.count = kept;
    for (size_t i = 0; i < kept; i++) {
        if (reads_weights(&calls[i]) && previous && calls[i].args.gemm.rows > 1)
            prefetch_weights(previous, &calls[i]);
        previous = reads_weights(&calls[i]) ? &calls[i] : previous;
    }
}

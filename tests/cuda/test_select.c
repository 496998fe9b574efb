// The choices that the CUDA back end makes before any kernel runs.
#include "backends/cuda/select/selector.h"
#include "backends/cuda/select/tiling.h"
#include "base/alloc.h"
#include "conformance/large_tiles.h"
#include "testing.h"

static const ab_cuda_chip turing = {AB_TARGET_SM75, 40, .shared_bytes = 64 * 1024},
                          ampere = {AB_TARGET_SM80, 28, .shared_bytes = 99 * 1024},
                          hopper = {AB_TARGET_SM90A, 132, .clusters = true, .fast_tf32 = true,
                                    .shared_bytes = 227 * 1024};

static ab_operand matrix(int slot, int64_t rows, int64_t columns) {
    return (ab_operand){ab_layout_dense(AB_FLOAT16, 2, (int64_t[]){rows, columns}), slot,
                        slot == AB_SLOT_WEIGHTS, 0};
}

static ab_step gemm(int64_t rows, int64_t columns, int64_t depth) {
    return (ab_step){{.kind = AB_MATMUL, .matmul.scale = 1},
                     {matrix(AB_SLOT_ARENA, rows, depth), matrix(AB_SLOT_WEIGHTS, depth, columns)},
                     .output = matrix(AB_SLOT_ARENA, rows, columns)};
}

typedef struct outcome {
    ab_cuda_call last;
    size_t calls, scratch;
} outcome;

static ab_status plan_with(ab_cuda_chip chip, ab_program_options options, ab_step step, outcome *planned) {
    ab_cuda_program program = {0};
    ab_cuda_selector selector = {{.pad_rows = ab_cuda_add_pad_rows, .options = options}, chip, &program};
    ab_cuda_select *select = step.primitive.kind == AB_CONV        ? ab_cuda_select_conv
                             : step.primitive.kind == AB_ATTENTION ? ab_cuda_select_attention
                                                                   : ab_cuda_select_matmul;
    ab_status status = select(&selector, &step);
    if (status == AB_OK)
        *planned = (outcome){program.calls.items[program.calls.count - 1], program.calls.count,
                             selector.base.scratch_used};
    ab_free(program.calls.items);
    return status;
}

static ab_status plan(ab_cuda_chip chip, bool reproducible, ab_step step, outcome *planned) {
    return plan_with(chip, (ab_program_options){.reproducible = reproducible}, step, planned);
}

static ab_cuda_tile_shape tile_of(const ab_cuda_chip *chip, const ab_cuda_call *call) {
    ab_cuda_gemm chosen = ab_cuda_gemm_of(call->kernel);
    return ab_cuda_shape_of(chip, chosen.math, chosen.tile);
}

// One program must serve any offsets, so each sequence has blocks for the most queries that it may have.
static void varlen_attention_covers_the_longest_sequence(void **state) {
    (void)state;
    enum { SEQUENCES = 8, TOKENS = 1024, LONGEST = 256, HEADS = 12 };
    const struct {
        ab_dtype dtype;
        int width, block_queries;
        ab_cuda_kernel kernel;
    } cases[] = {{AB_FLOAT16, 32, 64, ab_cuda_flash_kernel(AB_MATH_F16, AB_FLASH_32)},
                 {AB_FLOAT16, 64, 64, ab_cuda_flash_kernel(AB_MATH_F16, AB_FLASH_wgmma_64_long)},
                 {AB_BFLOAT16, 160, 64, ab_cuda_flash_kernel(AB_MATH_BF16, AB_FLASH_wgmma_256)},
                 {AB_FLOAT16, 264, AB_PLAIN_QUERIES, AB_KERNEL_attention_f16},
                 {AB_FLOAT32, 8, AB_PLAIN_QUERIES, AB_KERNEL_attention_32_f32},
                 {AB_FLOAT32, 36, 64, ab_cuda_flash_kernel(AB_MATH_TF32X3, AB_FLASH_x3_64)},
                 {AB_FLOAT32, 132, AB_PLAIN_QUERIES, AB_KERNEL_attention_f32}};
    for (size_t i = 0; i < AB_COUNT_OF(cases); i++) {
        ab_operand heads = {
            .layout = ab_layout_dense(cases[i].dtype, 4, (int64_t[]){1, TOKENS, HEADS, cases[i].width})};
        ab_operand offsets = {.layout = ab_layout_dense(AB_INT32, 1, (int64_t[]){SEQUENCES + 1})};
        ab_step step = {{.kind = AB_ATTENTION, .attention = {.max_queries = LONGEST, .max_keys = LONGEST}},
                        {heads, heads, heads, [AB_ATTENTION_QUERY_OFFSETS] = offsets, offsets},
                        .output = heads};
        outcome planned;
        assert_ok(plan(hopper, false, step, &planned));
        const ab_attention_args *args = &planned.last.args.attention;
        assert_int_equal(planned.last.kernel, cases[i].kernel);
        assert_int_equal(planned.last.grid[0], (int64_t)LONGEST / cases[i].block_queries * SEQUENCES * HEADS);
        assert_true(args->q[0] == 0 && args->k[0] == 0 && args->v[0] == 0 && args->output[0] == 0);
    }
}

static void divisors_are_exact(void **state) {
    (void)state;
    for (uint64_t value = 1; value <= INT32_MAX; value += 1 + value / 50) {
        ab_divisor divisor = ab_cuda_divisor((int64_t)value);
        uint64_t top = INT32_MAX / value * value, numbers[] = {0, value - 1, value, top - 1, top, INT32_MAX};
        for (size_t i = 0; i < AB_COUNT_OF(numbers); i++)
            assert_int_equal((uint32_t)((numbers[i] * divisor.multiplier >> 32) + numbers[i]) >>
                                 divisor.shift,
                             numbers[i] / value);
    }
}

static void check_gemm(ab_cuda_chip chip, bool reproducible, int64_t rows, int64_t columns, int64_t depth) {
    outcome planned;
    assert_ok(plan(chip, reproducible, gemm(rows, columns, depth), &planned));
    const ab_cuda_call *call = &planned.last;
    assert_int_equal(planned.calls, 1);
    assert_true(call->shared_bytes <= (size_t)chip.shared_bytes);
    assert_true(chip.target == AB_TARGET_SM90A || !ab_cuda_is_tma_kernel(call->kernel));
    assert_true(call->grid[2] == 1 || (chip.clusters && !reproducible));

    if (call->kernel == AB_KERNEL_gemm_skinny_f16) {
        assert_true(call->grid[0] * AB_SKINNY_SIDE >= columns && call->grid[1] * AB_SKINNY_SIDE >= rows);
        assert_false(reproducible);
        return;
    }
    assert_true(tile_of(&chip, call).parts == 1 || !reproducible);
    assert_true(call->args.gemm.steps_per_split * call->grid[2] * AB_STEP_VECTORS >= call->args.gemm.vectors);
}

static void split_k_is_used_only_where_that_is_allowed(void **state) {
    (void)state;
    for (int64_t rows = 1; rows < 100000; rows *= 3)
        for (int64_t columns = 1; columns < 10000; columns *= 5)
            for (int64_t depth = 8; depth < 100000; depth *= 7)
                for (int variant = 0; variant < 6; variant++)
                    check_gemm(variant < 2   ? turing
                               : variant < 4 ? ampere
                                             : hopper,
                               variant % 2, rows, columns, depth);
}

static void tiles_fit_in_the_shared_memory_that_is_left(void **state) {
    (void)state;
    outcome planned;
    ab_step step = gemm(4096, 4096, 4096);
    ab_cuda_chip chip = ampere;
    assert_ok(plan(chip, false, step, &planned));
    ab_cuda_kernel usual = planned.last.kernel;
    chip.static_shared_bytes[usual] = chip.shared_bytes - (int)planned.last.shared_bytes;
    assert_ok(plan(chip, false, step, &planned));
    assert_int_equal(planned.last.kernel, usual);
    chip.static_shared_bytes[usual]++;
    assert_ok(plan(chip, false, step, &planned));
    assert_int_not_equal(planned.last.kernel, usual);
    chip.shared_bytes = 48 * 1024;
    assert_fails(plan(chip, false, step, &planned), AB_UNSUPPORTED,
                 "shared memory, and this GPU allows 49152");
}

static void a_cluster_is_no_larger_than_the_chip(void **state) {
    (void)state;
    ab_cuda_chip sliver = {AB_TARGET_SM90, 2, .clusters = true, .shared_bytes = 99 * 1024};
    ab_cuda_problem problem = {.batch = 1, .rows = 32, .columns = 32, .steps = 4096, .math = AB_MATH_F32};
    assert_int_equal(ab_cuda_choose_tiling(&sliver, &problem).split_k, 2);
}

static void the_conformance_suite_reaches_the_largest_tiles(void **state) {
    (void)state;
    for (const struct large_tile *size = large_tiles; size < large_tiles + AB_COUNT_OF(large_tiles); size++) {
        outcome planned;
        assert_ok(plan(hopper, false, gemm(size->m, size->n, size->k), &planned));
        ab_cuda_tile_shape tile = tile_of(&hopper, &planned.last);
        assert_true(ab_cuda_is_tma_kernel(planned.last.kernel) && tile.rows == 128);
        assert_int_equal(tile.columns, size->tile_columns);
        assert_int_equal(planned.last.grid[2] > 1, size->split);
    }
}

// ABREAST_CUDA_ARCH runs the suite on an H100 with these targets.
static void it_reaches_the_largest_tiles_without_tma_too(void **state) {
    (void)state;
    for (ab_cuda_target target = AB_TARGET_SM80; target <= AB_TARGET_SM90; target++) {
        ab_cuda_chip chip = {target, hopper.multiprocessors, .clusters = target == AB_TARGET_SM90,
                             .shared_bytes = 99 * 1024};
        bool reached[AB_TILE_COUNT] = {false};
        for (size_t i = 0; i < AB_COUNT_OF(large_tiles); i++) {
            outcome planned;
            assert_ok(
                plan(chip, false, gemm(large_tiles[i].m, large_tiles[i].n, large_tiles[i].k), &planned));
            reached[ab_cuda_gemm_of(planned.last.kernel).tile] = true;
        }
        assert_true(reached[AB_TILE_128x64] && reached[AB_TILE_128x128]);
    }
}

static ab_cuda_kernel kernel_for(int64_t rows, int64_t columns, int64_t depth) {
    outcome planned;
    assert_ok(plan(hopper, false, gemm(rows, columns, depth), &planned));
    return planned.last.kernel;
}

static void large_weights_are_read_only_once_for_few_rows(void **state) {
    (void)state;
    assert_int_equal(kernel_for(AB_SKINNY_SIDE, 4096, 4096), AB_KERNEL_gemm_skinny_f16);
    assert_true(ab_cuda_is_tma_kernel(kernel_for(AB_SKINNY_SIDE + 1, 4096, 4096)));
    assert_int_equal(kernel_for(AB_SKINNY_SIDE + 1, 512, 512), AB_KERNEL_gemm_skinny_f16);
}

// Hopper has FP8 in its TMA kernels alone.
static void a_single_row_or_column_in_float8_has_a_kernel(void **state) {
    (void)state;
    ab_cuda_chip chip = hopper;
    chip.float8 = true;
    for (int one_row = 0; one_row < 2; one_row++) {
        ab_step step = gemm(one_row ? 1 : 200, one_row ? 200 : 1, 129);
        step.primitive.matmul.math_mode = AB_MATH_MODE_FLOAT8;
        step.inputs[AB_MATMUL_B].packed = true;
        outcome planned;
        assert_ok(plan(chip, false, step, &planned));
        assert_true(ab_cuda_has_kernel(&chip, planned.last.kernel));
    }
}

static void one_half_row_of_any_size_takes_the_skinny_kernel(void **state) {
    (void)state;
    static const int64_t sizes[][2] = {{1, 8}, {512, 512}, {151936, 4096}, {(1 << 30) + 1, 8}, {3, 1 << 30}};
    for (size_t i = 0; i < AB_COUNT_OF(sizes); i++) {
        int64_t columns = sizes[i][0], depth = sizes[i][1];
        outcome planned;
        assert_ok(plan(i % 2 ? ampere : hopper, false, gemm(1, columns, depth), &planned));
        const ab_cuda_call *call = &planned.last;
        assert_int_equal(call->kernel, AB_KERNEL_gemm_skinny_f16);
        assert_int_equal(call->grid[0], ab_ceil_div(columns, AB_SKINNY_SIDE));
        assert_int_equal(call->grid[1] * call->grid[2], 1);
        assert_int_equal(call->args.gemm.columns, columns);
        assert_int_equal(call->args.gemm.vectors, depth / 8);
        assert_int_equal(call->args.gemm.b_stride, columns > 1 ? depth / 8 : 0);
    }
}

static void a_few_float32_rows_take_gemv(void **state) {
    (void)state;
    for (int64_t rows = 1; rows <= AB_GEMV_MAX_ROWS + 1; rows++) {
        ab_step step = gemm(rows, 512, 512);
        step.inputs[AB_MATMUL_A].layout.dtype = step.inputs[AB_MATMUL_B].layout.dtype = AB_FLOAT32;
        step.output.layout.dtype = AB_FLOAT32;
        outcome planned;
        assert_ok(plan(hopper, false, step, &planned));
        assert_int_equal(planned.last.kernel == AB_KERNEL_gemv_f32, rows <= AB_GEMV_MAX_ROWS);
    }
}

// Returns the call for a 1 x 1 convolution over two images of 64 channels.
static ab_cuda_call one_by_one(int64_t height, int64_t width, int stride, int pad_after) {
    int64_t x[] = {2, height, width, 64}, weights[] = {64, 1, 1, 64};
    int64_t y[] = {2, (height + pad_after - 1) / stride + 1, (width + pad_after - 1) / stride + 1, 64};
    ab_window window = {
        .size = {1, 1}, .stride = {stride, stride}, .dilation = {1, 1}, .pad_after = {pad_after, pad_after}};
    ab_step step = {{.kind = AB_CONV, .conv = {.groups = 1, .window = window}},
                    {{ab_layout_dense(AB_FLOAT16, 4, x), AB_SLOT_ARENA, false, 0},
                     {ab_layout_dense(AB_FLOAT16, 4, weights), AB_SLOT_WEIGHTS, true, 0}},
                    .output = {ab_layout_dense(AB_FLOAT16, 4, y), AB_SLOT_ARENA, false, 0}};
    outcome planned;
    assert_ok(plan(hopper, true, step, &planned));
    return planned.last;
}

static void evenly_spaced_pixels_make_a_plain_gemm(void **state) {
    (void)state;
    static const struct {
        int height, width, stride, pad_after;
        uint32_t row_stride; // in vectors, or 0 if it must stay a convolution
    } cases[] = {
        {56, 56, 1, 0, 8}, {1, 56, 2, 0, 16}, {56, 56, 2, 0, 0}, {1, 55, 2, 0, 0}, {56, 56, 1, 1, 0}};
    for (size_t i = 0; i < AB_COUNT_OF(cases); i++) {
        ab_cuda_call call = one_by_one(cases[i].height, cases[i].width, cases[i].stride, cases[i].pad_after);
        assert_int_equal(ab_cuda_gemm_of(call.kernel).convolution, cases[i].row_stride == 0);
        assert_int_equal(call.args.gemm.a_stride, cases[i].row_stride);
    }
}

static void only_merged_groups_are_repaired(void **state) {
    (void)state;
    enum { CHANNELS = 128, SIDE = 15 };
    for (int32_t width = 4; width <= 64; width *= 2) {
        const ab_operand image = {ab_layout_dense(AB_FLOAT16, 4, (int64_t[]){1, SIDE, SIDE, CHANNELS}),
                                  .slot = AB_SLOT_ARENA};
        const ab_operand weights = {ab_layout_dense(AB_FLOAT16, 4, (int64_t[]){CHANNELS, 3, 3, width}),
                                    AB_SLOT_WEIGHTS, .packed = true};
        const ab_window window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
        const ab_step step = {
            {AB_CONV, .conv = {window, .groups = CHANNELS / width}}, {image, weights}, .output = image};
        outcome planned;
        assert_ok(plan(hopper, false, step, &planned));
        const ab_cuda_call *call = &planned.last;
        assert_int_equal(call->kernel == AB_KERNEL_repair_merged_groups_f16, width < 32);
        if (width < 32) {
            assert_int_equal(call->args.window.tap_pitch, call->args.window.merged * width);
            assert_true(call->grid[0] * call->block[0] * AB_VEC8 >= ab_layout_elements(&image.layout));
        }
    }
}

static void an_odd_operand_is_copied_once_however_often_it_repeats(void **state) {
    (void)state;
    outcome planned;
    ab_step step = gemm(64, 64, 13);
    assert_ok(plan(hopper, false, step, &planned));
    assert_int_equal(planned.calls, 2);
    assert_int_equal(planned.scratch, 64 * 32);
    step.inputs[AB_MATMUL_A].layout.strides[0] = 0;
    assert_ok(plan(hopper, false, step, &planned));
    assert_int_equal(planned.scratch, AB_SLOT_ALIGNMENT);
}

static void only_weights_are_read_early(void **state) {
    (void)state;
    outcome planned;
    ab_step step = gemm(256, 256, 64);
    assert_ok(plan(hopper, false, step, &planned));
    assert_true(planned.last.args.gemm.constant_b);
    step.inputs[AB_MATMUL_B].packed = false; // so a kernel turns it first
    assert_ok(plan(hopper, false, step, &planned));
    assert_false(planned.last.args.gemm.constant_b);
}

static void a_small_product_of_activations_takes_one_launch(void **state) {
    (void)state;
    ab_step step = gemm(5, 7, 13);
    step.inputs[AB_MATMUL_B] = matrix(AB_SLOT_ARENA, 13, 7);
    for (int reproducible = 0; reproducible < 2; reproducible++) {
        outcome planned;
        assert_ok(plan(hopper, reproducible, step, &planned));
        assert_int_equal(planned.calls, reproducible ? 3 : 1);
    }
}

static void a_lone_request_spreads_its_blocks_over_the_sms(void **state) {
    (void)state;
    outcome planned;
    assert_ok(
        plan_with(hopper, (ab_program_options){.is_single_row = true}, gemm(384, 4096, 1024), &planned));
    const int64_t share = ab_ceil_div(planned.last.grid[0] * planned.last.grid[2], hopper.multiprocessors);
    assert_true(share <= 2 && (int64_t)planned.last.shared_bytes >= hopper.shared_bytes / (share + 1));
}

static void float32_takes_3xtf32_only_where_that_is_fast_and_allowed(void **state) {
    (void)state;
    const struct {
        const ab_cuda_chip *chip;
        ab_program_options options;
        ab_cuda_math math;
    } cases[] = {{&hopper, {0}, AB_MATH_TF32X3},
                 {&hopper, {.reproducible = true}, AB_MATH_F32},
                 {&hopper, {.tf32 = true}, AB_MATH_TF32},
                 {&ampere, {0}, AB_MATH_F32},
                 {&turing, {.tf32 = true}, AB_MATH_F32}};
    ab_step step = gemm(512, 512, 512);
    step.inputs[AB_MATMUL_A].layout.dtype = step.inputs[AB_MATMUL_B].layout.dtype = AB_FLOAT32;
    step.output.layout.dtype = AB_FLOAT32;
    for (size_t i = 0; i < AB_COUNT_OF(cases); i++) {
        outcome planned;
        assert_ok(plan_with(*cases[i].chip, cases[i].options, step, &planned));
        assert_int_equal(ab_cuda_gemm_of(planned.last.kernel).math, cases[i].math);
    }
}

static void sizes_past_32_bits_are_refused(void **state) {
    (void)state;
    outcome planned;
    assert_fails(plan(hopper, false, gemm((int64_t)1 << 31, 8, 8), &planned), AB_UNSUPPORTED, "limit");
    assert_fails(plan(hopper, false, gemm(1 << 18, 8, 1 << 18), &planned), AB_UNSUPPORTED, "limit");
}

static void packing_turns_and_pads(void **state) {
    (void)state;
    enum { DEPTH = 37, COLUMNS = 35, PITCH = 40 };
    uint16_t weights[DEPTH][COLUMNS], packed[COLUMNS][PITCH];
    for (int i = 0; i < DEPTH * COLUMNS; i++)
        weights[i / COLUMNS][i % COLUMNS] = (uint16_t)(i + 1);
    ab_step step = gemm(1, COLUMNS, DEPTH);
    const ab_layout *layout = &step.inputs[AB_MATMUL_B].layout;
    assert_int_equal(ab_cuda_packed_size(NULL, &step.primitive, AB_MATMUL_B, layout), sizeof packed);
    ab_cuda_pack(NULL, &step.primitive, AB_MATMUL_B, layout, weights, packed);
    for (int column = 0; column < COLUMNS; column++)
        for (int k = 0; k < PITCH; k++)
            assert_int_equal(packed[column][k], k < DEPTH ? weights[k][column] : 0);
}

static void forms_without_a_kernel_are_declined(void **state) {
    (void)state;
    const ab_primitive form = {AB_SOFTMAX, .softmax = {.logarithm = true, .exact_near_one = true}};
    assert_false(ab_cuda_supports(&form, AB_FLOAT32, NULL));
    assert_true(ab_cuda_supports(&(ab_primitive){.kind = form.kind}, AB_FLOAT32, NULL));
    assert_false(ab_cuda_supports(&(ab_primitive){.kind = AB_INTEGER_MATMUL}, AB_FLOAT16, NULL));
    assert_false(ab_cuda_supports(&(ab_primitive){.kind = AB_INTEGER_CONV}, AB_BFLOAT16, NULL));
}

static size_t count_launches(const ab_step *steps, size_t count) {
    ab_cuda_driver cuda = {.chip = hopper};
    ab_program *program;
    size_t scratch;
    assert_ok(ab_cuda_program_create((ab_driver *)&cuda, steps, count, &(ab_program_options){0}, &scratch,
                                     &program));
    size_t launches = ((ab_cuda_program *)program)->calls.count;
    ab_cuda_program_destroy(NULL, program);
    return launches;
}

static void steps_share_a_launch_only_if_nothing_misses_their_outputs(void **state) {
    (void)state;
    enum { WIDTH = 512, PLACE = 1 << 16 };
    ab_step steps[] = {{{.kind = AB_NORM},
                        {matrix(AB_SLOT_ARENA, 2, WIDTH)},
                        matrix(AB_SLOT_ARENA, 2, WIDTH),
                        .lifetime = 2},
                       gemm(2, WIDTH, WIDTH),
                       gemm(2, WIDTH, WIDTH)};
    for (size_t i = 0; i < AB_COUNT_OF(steps); i++)
        steps[i].output.offset = (i + 1) * PLACE;
    steps[1].inputs[AB_MATMUL_A] = steps[2].inputs[AB_MATMUL_A] = steps[0].output;
    steps[2].inputs[AB_MATMUL_RESIDUAL] = steps[1].output;
    steps[2].primitive.matmul.epilogue = (ab_epilogue_params){AB_ACTIVATION_SILU, .gated = true};
    steps[1].lifetime = 1;
    assert_int_equal(count_launches(steps, 3), 1);
    assert_int_equal(count_launches(steps, 2), 2); // a later program reads the norm's output

    steps[2].output.offset = 0; // the norm's input, which every block would still be reading
    assert_int_equal(count_launches(steps, 3), 2);
    steps[1].lifetime = 2;
    assert_int_equal(count_launches(steps, 3), 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(varlen_attention_covers_the_longest_sequence),
        cmocka_unit_test(divisors_are_exact),
        cmocka_unit_test(steps_share_a_launch_only_if_nothing_misses_their_outputs),
        cmocka_unit_test(split_k_is_used_only_where_that_is_allowed),
        cmocka_unit_test(tiles_fit_in_the_shared_memory_that_is_left),
        cmocka_unit_test(a_cluster_is_no_larger_than_the_chip),
        cmocka_unit_test(the_conformance_suite_reaches_the_largest_tiles),
        cmocka_unit_test(it_reaches_the_largest_tiles_without_tma_too),
        cmocka_unit_test(large_weights_are_read_only_once_for_few_rows),
        cmocka_unit_test(one_half_row_of_any_size_takes_the_skinny_kernel),
        cmocka_unit_test(a_single_row_or_column_in_float8_has_a_kernel),
        cmocka_unit_test(a_few_float32_rows_take_gemv),
        cmocka_unit_test(evenly_spaced_pixels_make_a_plain_gemm),
        cmocka_unit_test(only_merged_groups_are_repaired),
        cmocka_unit_test(an_odd_operand_is_copied_once_however_often_it_repeats),
        cmocka_unit_test(only_weights_are_read_early),
        cmocka_unit_test(a_small_product_of_activations_takes_one_launch),
        cmocka_unit_test(a_lone_request_spreads_its_blocks_over_the_sms),
        cmocka_unit_test(float32_takes_3xtf32_only_where_that_is_fast_and_allowed),
        cmocka_unit_test(sizes_past_32_bits_are_refused),
        cmocka_unit_test(packing_turns_and_pads),
        cmocka_unit_test(forms_without_a_kernel_are_declined),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

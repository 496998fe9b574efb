// Opening the device, and what a launch may cost.
#define _GNU_SOURCE
#include <fenv.h>

#include "base/alloc.h"
#include "os/system.h"
#include "rig.h"

static const ab_backend *const cpu = &ab_cpu_backend;

static ab_driver_info info_for(int threads) {
    ab_driver_info info;
    ab_driver *driver;
    assert_ok(cpu->open(0, threads, &info, &driver));
    cpu->close(driver);
    return info;
}

static void threads_cap_the_usable_cores(void **state) {
    (void)state;
    assert_int_equal(info_for(0).lanes, ab_usable_cores());
    assert_int_equal(info_for(1 << 20).lanes, ab_usable_cores());
    ab_driver_info one = info_for(1);
    assert_int_equal(one.lanes, 1);
    assert_non_null(strstr(one.description, ", 1 thread"));
}

static void check_description(ab_cpu_target target) {
    ab_driver_info info = info_for(0);
    assert_non_null(strstr(info.description, ab_isa_name(target.isa)));
}

static void the_environment_caps_the_instruction_set(void **state) {
    (void)state;
    ab_driver_info info;
    ab_driver *driver;
    setenv("ABREAST_CPU_ISA", "mmx", 1); // NOLINT(concurrency-mt-unsafe): no other thread runs now
    assert_fails(cpu->open(0, 0, &info, &driver), AB_INVALID_ARGUMENT,
                 "portable, neon, avx2, avx_vnni, avx512 or amx");
    for_each_instruction_set(check_description);
}

static void a_warm_blocking_launch_allocates_nothing(void **state) {
    (void)state;
    rig step = {.step.primitive.kind = AB_SOFTMAX};
    rig_input(&step, 0, FLOATS(300, 300));
    rig_output(&step, FLOATS(300, 300));
    ab_driver_info info;
    ab_driver *driver;
    ab_backend_stream *stream;
    ab_program *program;
    size_t scratch_bytes;
    assert_ok(cpu->open(0, 0, &info, &driver));
    assert_ok(cpu->stream_create(driver, 0, &stream));
    assert_ok(cpu->program_create(driver, &step.step, 1, &(ab_program_options){0}, &scratch_bytes, &program));
    ab_launch launch = {
        .program = program, .slots = step.slots, .slot_count = RIG_SLOTS, .finished = &(ab_interval){0}};
    assert_ok(cpu->launch(driver, stream, &launch));
    ab_fault_arm(1, true);
    assert_ok(cpu->launch(driver, stream, &launch));
    assert_false(ab_fault_fired());
    ab_fault_arm(0, false);
    cpu->program_destroy(driver, program);
    cpu->stream_destroy(driver, stream);
    cpu->close(driver);
    rig_deinit(&step);
}

static void packed_weights_do_not_depend_on_the_callers_rounding(void **state) {
    (void)state;
    rig step = {.step.primitive = {
                    AB_CONV, .conv = {{.size = {3, 3}, .stride = {1, 1}, .dilation = {1, 1}}, .groups = 1}}};
    const ab_primitive *conv = &step.step.primitive;
    ab_layout layout = FLOATS(32, 3, 3, 32);
    const void *weights = rig_input(&step, AB_CONV_WEIGHTS, layout);
    ab_driver_info info;
    ab_driver *driver;
    assert_ok(cpu->open(0, 1, &info, &driver));
    size_t size = cpu->packed_size(driver, conv, AB_CONV_WEIGHTS, &layout);
    char *packed = ab_alloc(2, size);
    require(packed && size > 0, "nothing to compare");
    cpu->pack(driver, conv, AB_CONV_WEIGHTS, &layout, weights, packed);
    fesetround(FE_UPWARD);
    cpu->pack(driver, conv, AB_CONV_WEIGHTS, &layout, weights, packed + size);
    fesetround(FE_TONEAREST);
    assert_memory_equal(packed, packed + size, size);
    ab_free(packed);
    cpu->close(driver);
    rig_deinit(&step);
}

static size_t attention_scratch(int64_t length) {
    ab_operand sequence = {.layout = FLOATS(1, length, 4, 64)};
    ab_step step = {
        .primitive.kind = AB_ATTENTION, .inputs = {sequence, sequence, sequence}, .output = sequence};
    ab_program program;
    assert_ok(ab_cpu_program_init(&(ab_cpu_target){AB_ISA_PORTABLE, &ab_simd_portable, 4, 1 << 20}, &step, 1,
                                  &program));
    ab_cpu_program_deinit(&program);
    return program.scratch_bytes;
}

static void attention_memory_is_linear_in_length(void **state) {
    (void)state;
    assert_true(attention_scratch(65536) <= 64 * attention_scratch(1024));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_cap_the_usable_cores),
        cmocka_unit_test(the_environment_caps_the_instruction_set),
        cmocka_unit_test(a_warm_blocking_launch_allocates_nothing),
        cmocka_unit_test(packed_weights_do_not_depend_on_the_callers_rounding),
        cmocka_unit_test(attention_memory_is_linear_in_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

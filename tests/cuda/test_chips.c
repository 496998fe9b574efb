// The back end on each family of chips, and the mock driver's refusals, on which those tests rest.
// tests/python/test_chips.py runs whole models on the same profiles.
#define _POSIX_C_SOURCE 200809L
#include "backends/cuda/driver/context.h"
#include "mock_chips.h"
#include "mock_driver.h"
#include "testing.h"

enum { KB = 1024 };

static const int capabilities[] = {75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121, 990};

static ab_driver_info info;
static ab_cuda_driver *cuda;

static void set_arch(const char *value) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): this program has one thread
    assert_int_equal(value ? setenv("ABREAST_CUDA_ARCH", value, 1) : unsetenv("ABREAST_CUDA_ARCH"), 0);
}

static int reset(void **state) {
    (void)state;
    if (cuda)
        ab_cuda_close((ab_driver *)cuda);
    cuda = NULL;
    assert_int_equal(mock.objects, 0);
    mock = (mock_driver){.version = CUDA_VERSION, .devices = 1};
    set_arch(NULL);
    return 0;
}

// `arch` is the value for ABREAST_CUDA_ARCH, or NULL.
static ab_status open_as(int capability, const char *arch) {
    reset(NULL);
    mock.capability = capability;
    set_arch(arch);
    return ab_cuda_open(0, 0, &info, (ab_driver **)&cuda);
}

static const mock_kernel *loaded(ab_cuda_kernel kernel) {
    return (const mock_kernel *)cuda->kernels[kernel];
}

static void launch(const ab_step *step) {
    const ab_backend *backend = &ab_cuda_backend;
    ab_driver *driver = (ab_driver *)cuda;
    ab_place slots[AB_SLOT_FIRST_IO] = {0};
    ab_backend_stream *stream;
    ab_program *program;
    size_t scratch;
    ab_interval interval;
    assert_ok(backend->stream_create(driver, 0, &stream));
    assert_ok(backend->program_create(driver, step, 1, &(ab_program_options){0}, &scratch, &program));
    assert_ok(backend->launch(driver, stream,
                              &(ab_launch){.program = program, .slots = slots, .finished = &interval}));
    backend->program_destroy(driver, program);
    backend->stream_destroy(driver, stream);
}

// The GEMM has a long sum, which is split wherever there are clusters.
static void launch_gemm(void) {
    ab_step step = {.primitive = {.kind = AB_MATMUL, .matmul.scale = 1}};
    step.inputs[0].layout = ab_layout_dense(AB_FLOAT16, 2, (int64_t[]){128, 16384});
    step.inputs[1] = (ab_operand){ab_layout_dense(AB_FLOAT16, 2, (int64_t[]){16384, 64}), .packed = true};
    step.output.layout = ab_layout_dense(AB_FLOAT16, 2, (int64_t[]){128, 64});
    launch(&step);
}

static void launch_attention(ab_dtype dtype, int64_t head_size) {
    ab_step step = {.primitive = {.kind = AB_ATTENTION, .attention.scale = 1}};
    step.output.layout = ab_layout_dense(dtype, 4, (int64_t[]){1, 512, 2, head_size});
    for (int input = AB_ATTENTION_Q; input <= AB_ATTENTION_V; input++)
        step.inputs[input].layout = step.output.layout;
    launch(&step);
}

static void launch_longest_expression(ab_dtype dtype) {
    ab_step step = {.primitive = {.kind = AB_ELEMENTWISE, .expression.count = AB_MAX_INSTRUCTIONS}};
    step.inputs[0].layout = step.output.layout = ab_layout_dense(dtype, 1, (int64_t[]){4096});
    for (int i = 0; i < AB_MAX_INSTRUCTIONS; i++)
        step.primitive.expression.instructions[i] =
            (ab_instruction){.opcode = i ? AB_OP_NEG : AB_OP_INPUT, .dtype = (uint8_t)dtype};
    launch(&step);
}

// Each row has several tiles, so the scan takes every kind of pass, with the largest blocks.
static void launch_scan(ab_dtype dtype) {
    ab_step step = {.primitive.kind = AB_SCAN};
    step.inputs[AB_SCAN_X].layout = step.output.layout = ab_layout_dense(dtype, 2, (int64_t[]){3, 10000});
    launch(&step);
}

static void every_family_opens_with_the_kernels_own_sizes(void **state) {
    (void)state;
    for (size_t i = 0; i < AB_COUNT_OF(capabilities); i++) {
        assert_ok(open_as(capabilities[i], NULL));
        assert_string_equal(info.description, "Mock GPU");
        // These are the sizes in the sources of gemm_skinny.cu and rowwise.cu.
        const mock_kernel *skinny = loaded(AB_KERNEL_gemm_skinny_f16);
        assert_int_equal(skinny->static_shared_bytes, 8 * KB);
        assert_int_equal(skinny->max_threads, 256);
        assert_int_equal(skinny->max_dynamic_shared_bytes,
                         (mock_chip_of(capabilities[i])->shared_kilobytes - 8) * KB);
        assert_int_equal(loaded(AB_KERNEL_softmax_f32)->static_shared_bytes, 256);
        assert_int_equal(loaded(AB_KERNEL_copy)->static_shared_bytes, 0);
        launch_gemm();
        assert_int_equal(mock.early_starts > 0, capabilities[i] >= 90);
        assert_int_equal(mock.tensor_maps > 0, capabilities[i] == 90);
        if (mock_chip_of(capabilities[i])->multiprocessors > 2)
            assert_int_equal(mock.clusters > 0, capabilities[i] >= 90);
    }
}

// Unlike GEMM's, these kernels have no smaller form to fall back on, and the workloads do not reach their
// limits.
static void the_largest_attention_and_expression_fit_every_family(void **state) {
    (void)state;
    for (size_t i = 0; i < AB_COUNT_OF(capabilities); i++) {
        assert_ok(open_as(capabilities[i], NULL));
        for (int64_t head_size = 32; head_size <= 512; head_size *= 2) {
            launch_attention(AB_FLOAT32, head_size);
            launch_attention(AB_FLOAT16, head_size);
            launch_attention(AB_BFLOAT16, head_size);
        }
        launch_longest_expression(AB_FLOAT32);
        launch_longest_expression(AB_INT64);
    }
}

static void scans_fit_every_family(void **state) {
    (void)state;
    static const ab_dtype dtypes[] = {AB_FLOAT32, AB_FLOAT64, AB_INT8, AB_INT16, AB_INT32, AB_INT64};
    for (size_t i = 0; i < AB_COUNT_OF(capabilities); i++) {
        assert_ok(open_as(capabilities[i], NULL));
        assert_int_equal(loaded(AB_KERNEL_scan_f32)->static_shared_bytes, 0);
        for (size_t j = 0; j < AB_COUNT_OF(dtypes); j++)
            launch_scan(dtypes[j]);
    }
}

static void common_chips_need_no_ptx_compiled(void **state) {
    (void)state;
    for (size_t i = 0; i < AB_COUNT_OF(capabilities); i++) {
        int capability = capabilities[i];
        if (mock_chip_of(capability)->jetson) // Only a build for Arm has their cubins.
            continue;
        assert_ok(open_as(capability, NULL));
        bool has_cubin = capability <= 90 || (capability <= 121 && CUDA_VERSION >= 12080);
        assert_int_equal(mock.ptx_modules == 0, has_cubin);
    }
}

static void hopper_opens_when_cubins_are_ignored(void **state) {
    (void)state;
    mock.capability = 90;
    mock.ptx_only = true;
    assert_ok(ab_cuda_open(0, 0, &info, (ab_driver **)&cuda));
    launch_gemm();
    assert_true(mock.early_starts > 0 && mock.clusters > 0 && mock.tensor_maps == 0);
}

static void the_switch_gives_hopper_another_familys_code_and_limits(void **state) {
    (void)state;
    static const struct {
        const char *arch;
        int family, code;
    } cases[] = {{"sm_75", 75, 75}, {"sm_80", 80, 80},   {"sm_86", 86, 80},  {"sm_87", 87, 80},
                 {"sm_89", 89, 80}, {"sm_100", 100, 90}, {"sm_120", 120, 90}};
    for (size_t i = 0; i < AB_COUNT_OF(cases); i++) {
        assert_ok(open_as(90, cases[i].arch));
        assert_non_null(strstr(info.description, cases[i].arch));
        assert_int_equal(loaded(AB_KERNEL_copy)->capability, cases[i].code);
        assert_int_equal(loaded(AB_KERNEL_copy)->max_dynamic_shared_bytes,
                         mock_chip_of(cases[i].family)->shared_kilobytes * KB);
        launch_gemm();
        assert_true(mock.ptx_modules > 0 && mock.tensor_maps == 0);
        assert_int_equal(mock.early_starts > 0, cases[i].code == 90);
        assert_int_equal(mock.clusters > 0, cases[i].code == 90);
    }
}

static void the_switch_cannot_add_what_the_chip_lacks(void **state) {
    (void)state;
    assert_ok(open_as(86, "sm_80"));
    assert_int_equal(loaded(AB_KERNEL_copy)->max_dynamic_shared_bytes, 99 * KB);
    assert_fails(open_as(86, "sm_120"), AB_UNAVAILABLE, "cannot run the code for sm_120");
    assert_fails(open_as(120, "sm_90"), AB_UNAVAILABLE, "cannot run the code for sm_90");
    assert_fails(open_as(90, "86"), AB_INVALID_ARGUMENT, "ABREAST_CUDA_ARCH is \"86\"");
}

static void the_mock_refuses_code_for_other_chips(void **state) {
    (void)state;
    static const struct {
        int capability;
        ab_cuda_target target;
    } cases[] = {{89, AB_TARGET_SM90}, {89, AB_TARGET_SM90A}, {100, AB_TARGET_SM90A}};
    for (size_t i = 0; i < AB_COUNT_OF(cases); i++) {
        CUmodule module;
        assert_ok(open_as(cases[i].capability, NULL));
        assert_int_equal(
            cuda->api.ModuleLoadData(&module, ab_cuda_image_data(AB_IMAGE_rowwise, cases[i].target)),
            CUDA_ERROR_NO_BINARY_FOR_GPU);
    }
}

// Whether the mock accepts `config`. It must say the same of a launch and of a graph's node.
static bool accepts(CUlaunchConfig config) {
    ab_addresses addresses = {0};
    void *arguments[] = {&addresses};
    CUfunction kernel = cuda->kernels[AB_KERNEL_gemm_skinny_f16];
    CUDA_KERNEL_NODE_PARAMS params = {kernel,           config.gridDimX,       config.gridDimY,
                                      config.gridDimZ,  config.blockDimX,      config.blockDimY,
                                      config.blockDimZ, config.sharedMemBytes, .kernelParams = arguments};
    CUgraph graph;
    CUgraphNode node;
    assert_int_equal(cuda->api.GraphCreate(&graph, 0), CUDA_SUCCESS);
    CUresult result = cuda->api.GraphAddKernelNode(&node, graph, NULL, 0, &params);
    if (result == CUDA_SUCCESS && config.numAttrs > 0)
        result = cuda->api.GraphKernelNodeSetAttribute(node, config.attrs->id, &config.attrs->value);
    cuda->api.GraphDestroy(graph);
    assert_int_equal(cuda->api.LaunchKernelEx(&config, kernel, arguments, NULL), result);
    return result == CUDA_SUCCESS;
}

static void the_mock_refuses_what_passes_a_limit(void **state) {
    (void)state;
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION},
                      four = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {1, 1, 4}},
                      sixteen = {.id = four.id, .value.clusterDim = {1, 1, 16}};
    for (int capability = 86; capability <= 120; capability += 120 - 86) {
        assert_ok(open_as(capability, NULL));
        assert_int_equal(cuda->api.FuncSetAttribute(cuda->kernels[AB_KERNEL_gemm_skinny_f16],
                                                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 96 * KB),
                         CUDA_ERROR_INVALID_VALUE);
        assert_true(accepts((CUlaunchConfig){1, 65535, 1, 256, 1, 1, 91 * KB, NULL, NULL, 0}));
        assert_false(accepts((CUlaunchConfig){1, 1, 1, 256, 1, 1, 91 * KB + 1, NULL, NULL, 0}));
        assert_false(accepts((CUlaunchConfig){1, 65536, 1, 256, 1, 1, 0, NULL, NULL, 0}));
        assert_false(accepts((CUlaunchConfig){1, 1, 1, 256, 2, 1, 0, NULL, NULL, 0}));
        assert_int_equal(accepts((CUlaunchConfig){1, 1, 1, 256, 1, 1, 0, NULL, &early, 1}),
                         capability == 120);
        assert_int_equal(accepts((CUlaunchConfig){1, 1, 4, 256, 1, 1, 0, NULL, &four, 1}), capability == 120);
        assert_false(accepts((CUlaunchConfig){1, 1, 6, 256, 1, 1, 0, NULL, &four, 1}));
        assert_false(accepts((CUlaunchConfig){1, 1, 16, 256, 1, 1, 0, NULL, &sixteen, 1}));
    }
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, reset, reset)
    const struct CMUnitTest tests[] = {
        TEST(every_family_opens_with_the_kernels_own_sizes),
        TEST(the_largest_attention_and_expression_fit_every_family),
        TEST(scans_fit_every_family),
        TEST(common_chips_need_no_ptx_compiled),
        TEST(hopper_opens_when_cubins_are_ignored),
        TEST(the_switch_gives_hopper_another_familys_code_and_limits),
        TEST(the_switch_cannot_add_what_the_chip_lacks),
        TEST(the_mock_refuses_code_for_other_chips),
        TEST(the_mock_refuses_what_passes_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// Has Mesa's driver for AMD compile every variant of every kernel that MoltenVK would get too. Nothing is
// run.
#include "testing.h"

#include "backends/vulkan/select/tiling.h"

enum { HEAD_WIDTHS = 3 };
_Static_assert(AB_NARROWEST_HEAD << (HEAD_WIDTHS - 1) == AB_WIDEST_HEAD,
               "attention has a form for each width");

// What select/ can ask for.
static const struct {
    int forms;
    bool is_typed; // it has a variant for each floating-point type
} kernels[AB_SHADER_COUNT] = {
    [AB_SHADER_ATTENTION] = {HEAD_WIDTHS, true},
    [AB_SHADER_PAD_ROWS] = {1, true},
    [AB_SHADER_COPY] = {1, false},
    [AB_SHADER_GEMM_SKINNY] = {AB_GEMM_WEIGHT_ONLY + 1, true},
    [AB_SHADER_ELEMENTWISE] = {1, false},
    [AB_SHADER_GATHER] = {1, false},
    [AB_SHADER_POOL] = {1, true},
    [AB_SHADER_REDUCE] = {2, false},
    [AB_SHADER_ROWWISE] = {AB_ROWS_SHORT_NORM + 1, true},
    [AB_SHADER_SCAN] = {2, false},
    [AB_SHADER_GEMM_TILED] = {AB_GEMM_WEIGHT_ONLY + 1, true},
    [AB_SHADER_GROUPED_CONV] = {2, true},
    [AB_SHADER_DEPTHWISE] = {1, true},
    [AB_SHADER_IM2ROW] = {1, true},
    [AB_SHADER_ELEMENTWISE_RUNS] = {1, true},
    [AB_SHADER_RECURRENT] = {AB_CELL_LSTM + 1, false},
};

static void compile(ab_vulkan *vk, ab_vulkan_variant variant) {
    // The line names the variant in case of a crash.
    print_message("kernel %d, form %d, type %d, %u rows\n", (int)variant.kernel, variant.form,
                  (int)variant.dtype, variant.tiling.rows);
    VkPipeline pipeline = VK_NULL_HANDLE;
    assert_ok(ab_vulkan_pipeline(vk, variant, &pipeline));
    assert_true(pipeline != VK_NULL_HANDLE);
}

static void compile_variants(ab_vulkan *vk, ab_vulkan_kernel kernel) {
    static const ab_dtype floats[] = {AB_FLOAT32, AB_FLOAT16, AB_BFLOAT16};
    require(kernels[kernel].forms > 0, "kernel %d is missing from this test's table", (int)kernel);
    bool is_typed = kernels[kernel].is_typed;
    for (int form = 0; form < kernels[kernel].forms; form++) {
        for (size_t i = 0; i < (is_typed ? AB_COUNT_OF(floats) : 1); i++) {
            ab_vulkan_variant variant = {
                .kernel = kernel, .dtype = is_typed ? floats[i] : AB_DTYPE_NONE, .form = form};
            // These sizes reach every tile.
            for (int64_t side = 16; side <= (kernel == AB_SHADER_GEMM_TILED ? 4096 : 16); side += side / 4) {
                if (kernel == AB_SHADER_GEMM_TILED)
                    ab_vulkan_choose_tiling(&vk->chip, (ab_vulkan_gemm_size){1, side, .columns = side},
                                            &variant);
                compile(vk, variant);
            }
        }
    }
}

// The real function crashes where there is no hardware.
static VkResult be_idle(VkDevice device) {
    (void)device;
    return VK_SUCCESS;
}

static void every_variant_compiles(void **state) {
    (void)state;
    ab_driver_info info;
    ab_driver *driver;
    assert_ok(ab_vulkan_backend.open(0, 0, &info, &driver));
    ab_vulkan *vk = (ab_vulkan *)driver;
    vk->api.DeviceWaitIdle = be_idle;
    print_message("%s\n", info.description);
    assert_false(vk->chip.is_cpu);
    for (ab_vulkan_kernel kernel = 0; kernel < AB_SHADER_COUNT; kernel++)
        if (!ab_vulkan_is_cooperative(kernel))
            compile_variants(vk, kernel);
    compile(vk, (ab_vulkan_variant){AB_SHADER_PAD_ROWS, .dtype = AB_UINT8});
    ab_vulkan_backend.close(driver);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_variant_compiles)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

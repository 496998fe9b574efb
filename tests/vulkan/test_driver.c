// What a software driver does not show by itself: other devices' memory and extensions, and a lost device.
// The tests put functions of their own in the back end's table.
#include "testing.h"

#include <stdio.h>

#include "backends/vulkan/driver/memory.h"
#include "backends/vulkan/driver/stream.h"
#include "backends/vulkan/select/program.h"
#include "backends/vulkan/select/tiling.h"
#include "base/checked.h"
#include "device/device.h"
#include "engine/models.h"

#define MEGABYTES(count) ((uint64_t)(count) << 20)

enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = MAPPABLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

static ab_device *open_private(void) {
    ab_device *device;
    assert_ok(ab_device_open(backend_name,
                             &(ab_device_options){.size = sizeof(ab_device_options), .lanes = 2}, &device));
    return device;
}

static ab_vulkan *vulkan_of(const ab_device *device) {
    return (ab_vulkan *)device->driver;
}

static void assert_types(ab_vulkan_chip chip, uint32_t pinned, uint32_t device) {
    assert_int_equal(ab_vulkan_memory_type(&chip, AB_MEMORY_PINNED, ~0U), pinned);
    assert_int_equal(ab_vulkan_memory_type(&chip, AB_MEMORY_DEVICE, ~0U), device);
}

static void memory_is_chosen_to_suit_the_device(void **state) {
    (void)state;
    ab_vulkan_chip chip = {
        .maps_device_memory = true,
        .memory = {.memoryTypeCount = 5,
                   .memoryTypes = {{0, 1}, {LOCAL, 0}, {MAPPABLE, 1}, {CACHED, 1}, {LOCAL | MAPPABLE, 2}},
                   .memoryHeaps = {{MEGABYTES(8192), 1}, {MEGABYTES(65536), 0}, {MEGABYTES(256), 1}}}};
    assert_types(chip, 3, 1); // a separate GPU, with a small window
    chip.memory.memoryTypes[4].heapIndex = 0;
    assert_types(chip, 3, 4); // the window is all of its memory
    assert_int_equal(ab_vulkan_memory_type(&chip, AB_MEMORY_DEVICE, ~(1U << 4)), 1);
    chip.memory.memoryTypes[2] = (VkMemoryType){LOCAL | CACHED, 0};
    chip.memory.memoryTypeCount = 3;
    assert_types(chip, 2, 2); // one memory for both
    chip.maps_device_memory = false;
    assert_types(chip, 2, 1);
}

static struct {
    PFN_vkEnumerateDeviceExtensionProperties list;
    bool subset_enabled;
} portable;

static VkResult list_with_subset(VkPhysicalDevice device, const char *layer, uint32_t *count,
                                 VkExtensionProperties *list) {
    VkResult result = portable.list(device, layer, count, list);
    list[(*count)++] = (VkExtensionProperties){"VK_KHR_portability_subset", 1};
    return result;
}

static VkResult note_extensions(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                                const VkAllocationCallbacks *allocator, VkDevice *device) {
    (void)physical, (void)allocator, (void)device;
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        portable.subset_enabled |= strcmp(info->ppEnabledExtensionNames[i], "VK_KHR_portability_subset") == 0;
    return VK_ERROR_INITIALIZATION_FAILED;
}

static void the_portability_subset_is_enabled_where_it_is_listed(void **state) {
    (void)state;
    ab_device *device = open_private();
    ab_vulkan_api api = vulkan_of(device)->api;
    portable.list = api.EnumerateDeviceExtensionProperties;
    api.EnumerateDeviceExtensionProperties = list_with_subset;
    api.CreateDevice = note_extensions;
    ab_vulkan_chip chip = {0};
    VkDevice none = VK_NULL_HANDLE;
    assert_ok(ab_vulkan_find_chip(&api, 0, &chip));
    assert_fails(ab_vulkan_create_device(&api, &chip, &none), AB_UNAVAILABLE, "cannot be used");
    assert_true(portable.subset_enabled);
    assert_int_equal(chip.matrices.m, 0);
    ab_device_release(device);
}

static void report_no_features(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *features) {
    (void)device;
    features->features = (VkPhysicalDeviceFeatures){0};
}

static void a_missing_feature_is_named(void **state) {
    (void)state;
    ab_device *device = open_private();
    ab_vulkan_api api = vulkan_of(device)->api;
    api.GetPhysicalDeviceFeatures2 = report_no_features;
    assert_fails(ab_vulkan_find_chip(&api, 0, &(ab_vulkan_chip){0}), AB_UNAVAILABLE,
                 "lacks shaderInt64. Update");
    ab_device_release(device);
}

static void list_nvidias_families(VkPhysicalDevice device, uint32_t *count,
                                  VkQueueFamilyProperties *families) {
    (void)device;
    const VkQueueFlags copies = VK_QUEUE_TRANSFER_BIT, computes = copies | VK_QUEUE_COMPUTE_BIT;
    families[0] = (VkQueueFamilyProperties){computes | VK_QUEUE_GRAPHICS_BIT, 16, 64, {0}};
    families[1] = (VkQueueFamilyProperties){copies, 2, 64, {0}};
    families[2] = (VkQueueFamilyProperties){computes, 8, 64, {0}};
    *count = 3;
}

static void queues_without_graphics_are_preferred(void **state) {
    (void)state;
    ab_device *device = open_private();
    ab_vulkan_api api = vulkan_of(device)->api;
    api.GetPhysicalDeviceQueueFamilyProperties = list_nvidias_families;
    ab_vulkan_chip chip = {0};
    assert_ok(ab_vulkan_find_chip(&api, 0, &chip));
    assert_int_equal(chip.family, 2);
    ab_device_release(device);
}

// What gemm_cooperative.comp takes for granted.
static void assert_fits(ab_vulkan_matrices matrices, ab_vulkan_tiling tiling) {
    uint32_t subgroups = tiling.bands * tiling.strips * tiling.slices;
    uint32_t lines_at_once = subgroups * matrices.subgroup_size / tiling.step;
    require(subgroups <= AB_COOPERATIVE_SUBGROUPS && lines_at_once > 0, "%u subgroups", subgroups);
    assert_true(tiling.rows % lines_at_once == 0 && tiling.columns % lines_at_once == 0);
    assert_true(tiling.rows % (tiling.bands * matrices.m) == 0);
    assert_true(tiling.columns % (tiling.strips * matrices.n) == 0);
    assert_true(tiling.step * AB_RUN % (tiling.slices * matrices.k) == 0);
    int64_t lines = (int64_t)(tiling.rows + tiling.columns) * (tiling.step + 1);
    int64_t sums = (int64_t)tiling.slices * tiling.bands * matrices.m * (tiling.columns / 4 + 1);
    assert_true((ab_max(lines, sums) + tiling.rows) * AB_VECTOR_BYTES <= AB_VULKAN_SHARED_BYTES);
}

// And gemm_tiled.comp, whose arrays have fixed lengths.
static void assert_fits_without_matrices(ab_vulkan_variant variant) {
    const ab_vulkan_tiling tiling = variant.tiling;
    const uint32_t lines_at_once = variant.threads / tiling.step,
                   quads = tiling.step * (variant.dtype == AB_FLOAT32 ? 1 : 2);
    assert_true(variant.threads <= AB_VULKAN_MOST_THREADS && tiling.rows <= 128 &&
                quads % tiling.slices == 0);
    assert_true(tiling.rows % lines_at_once == 0 && tiling.columns % lines_at_once == 0);
    assert_true((tiling.rows + tiling.columns) / lines_at_once <= 8 &&
                tiling.rows * tiling.columns <= 8 * AB_RUN * variant.threads);
    assert_true(tiling.rows == 4 * tiling.bands || tiling.rows == 8 * tiling.bands);
    assert_true(tiling.columns == 4 * tiling.strips || tiling.columns == 8 * tiling.strips);
    assert_true((tiling.rows + tiling.columns) * (quads + 1) <= AB_PLAIN_TILE_QUADS);
    assert_true(tiling.slices * tiling.bands * 4 * (tiling.columns / 4 + 1) <= AB_PLAIN_TILE_QUADS);
}

static ab_vulkan_variant tiled(const ab_vulkan_chip *chip, ab_vulkan_kernel kernel, ab_dtype dtype,
                               int64_t side) {
    ab_vulkan_variant variant = {kernel, .dtype = dtype};
    ab_vulkan_choose_tiling(chip, (ab_vulkan_gemm_size){1, side, .columns = side}, &variant);
    return variant;
}

// And attention_cooperative.comp.
static void assert_fits_attention(ab_vulkan_matrices matrices, ab_vulkan_tiling tiling) {
    uint32_t threads = tiling.bands * tiling.strips * matrices.subgroup_size, parts = threads / tiling.rows;
    assert_true(tiling.bands * tiling.strips <= AB_COOPERATIVE_SUBGROUPS);
    assert_true(parts > 0 && parts <= matrices.subgroup_size && tiling.columns % (parts * AB_RUN) == 0);
    assert_true(tiling.rows == tiling.bands * matrices.m &&
                tiling.columns % (tiling.strips * matrices.n) == 0);
    assert_true(tiling.columns % (threads * AB_RUN / AB_NARROWEST_HEAD) == 0);
}

static void every_tiling_fits_every_form_of_matrix(void **state) {
    (void)state;
    for (uint32_t form = 0; form < 32; form++) {
        ab_vulkan_chip chip = {
            .multiprocessors = 100,
            .matrices = {8U << (form & 1), 8U << (form >> 1 & 1), 8U << (form >> 2 & 1), 8U << (form >> 3)}};
        for (int64_t side = 1; side < 100000; side += 1 + side / 8) {
            assert_fits(chip.matrices, tiled(&chip, AB_SHADER_GEMM_COOPERATIVE, AB_FLOAT16, side).tiling);
            assert_fits_without_matrices(
                tiled(&chip, AB_SHADER_GEMM_TILED, form % 2 ? AB_FLOAT16 : AB_FLOAT32, side));
        }
        assert_fits_attention(chip.matrices, ab_vulkan_attention_tiling(&chip));
    }
}

static ab_tensor *bytes_in(ab_device *device, ab_memory memory, int64_t count) {
    ab_tensor *tensor;
    assert_ok(ab_tensor_create_on(device, memory, AB_UINT8, 1, &count, &tensor));
    return tensor;
}

static void large_copies_pass_through_the_bounce_buffer(void **state) {
    (void)state;
    enum { BYTES = (5 << 20) + 3 };
    ab_device *device = open_private();
    ab_vulkan_chip *chip = &vulkan_of(device)->chip;
    chip->maps_device_memory = false;
    ab_tensor *sent = bytes_in(device, AB_MEMORY_HOST, BYTES),
              *far = bytes_in(device, AB_MEMORY_DEVICE, BYTES);
    ab_tensor *back = bytes_in(device, AB_MEMORY_HOST, BYTES);
    for (int i = 0; i < BYTES; i++)
        ((uint8_t *)ab_tensor_data(sent))[i] = (uint8_t)(i % 251);
    assert_ok(ab_tensor_copy(sent, far));
    assert_ok(ab_tensor_copy(far, back));
    assert_true(same_bits(sent, back));
    release_tensors(sent, far, back);
    ab_device_release(device);
}

static PFN_vkAllocateMemory real_allocate;

static VkResult refuse_imports(VkDevice device, const VkMemoryAllocateInfo *info,
                               const VkAllocationCallbacks *allocator, VkDeviceMemory *memory) {
    return info->pNext ? VK_ERROR_INVALID_EXTERNAL_HANDLE : real_allocate(device, info, allocator, memory);
}

static VkResult refuse_the_rest(VkDevice device, const VkMemoryAllocateInfo *info,
                                const VkAllocationCallbacks *allocator, VkDeviceMemory *memory) {
    return info->pNext ? real_allocate(device, info, allocator, memory) : VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static void assert_pinned_memory_works(ab_vulkan *vk, ab_backend_stream *stream) {
    enum { BYTES = 5000 };
    ab_buffer buffer;
    assert_ok(ab_vulkan_buffer_create(vk, AB_MEMORY_PINNED, (size_t)2 * BYTES, &buffer));
    uint8_t *bytes = buffer.host;
    for (int i = 0; i < 2 * BYTES; i++)
        bytes[i] = (uint8_t)(i % 251);
    ab_transfer transfer = {ab_buffer_place(&buffer, 0), ab_buffer_place(&buffer, BYTES), BYTES};
    assert_ok(ab_vulkan_stream_copy(vk, (ab_vulkan_stream *)stream, &transfer));
    assert_ok(ab_vulkan_drain(vk, (ab_vulkan_stream *)stream));
    assert_memory_equal(bytes, bytes + BYTES, BYTES);
    ab_vulkan_buffer_destroy((ab_driver *)vk, AB_MEMORY_PINNED, &buffer);
}

static void pinned_pages_are_imported_where_the_drivers_would_not_last(void **state) {
    (void)state;
    ab_device *device = open_private();
    ab_vulkan *vk = vulkan_of(device);
    if (!vk->chip.imports_pages) {
        ab_device_release(device);
        skip();
    }
    ab_backend_stream *stream;
    assert_ok(ab_vulkan_stream_create(vk, &stream));
    vk->chip.unmaps_at_exit = true;
    real_allocate = vk->api.AllocateMemory;
    vk->api.AllocateMemory = refuse_the_rest;
    assert_pinned_memory_works(vk, stream);
    vk->api.AllocateMemory = refuse_imports;
    assert_pinned_memory_works(vk, stream);
    vk->api.AllocateMemory = real_allocate;
    ab_vulkan_stream_destroy(device->driver, stream);
    ab_device_release(device);
}

static void only_the_devices_own_memory_is_accepted(void **state) {
    (void)state;
    static _Alignas(256) char foreign[64];
    ab_device *device = open_private();
    ab_tensor *own = bytes_in(device, AB_MEMORY_DEVICE, 64), *host = bytes_in(device, AB_MEMORY_HOST, 64),
              *wrapped;
    assert_ok(ab_tensor_wrap_on(device, AB_UINT8, 1, (int64_t[]){64}, ab_tensor_data(own), &wrapped));
    assert_ok(ab_tensor_copy(wrapped, host));
    ab_tensor_release(wrapped);
    assert_ok(ab_tensor_wrap_on(device, AB_UINT8, 1, (int64_t[]){64}, foreign, &wrapped));
    assert_fails(ab_tensor_copy(wrapped, host), AB_INVALID_ARGUMENT, "this Vulkan device allocated");
    release_tensors(own, host, wrapped);
    ab_device_release(device);
}

// One element, repeated by strides of 0.
static ab_operand repeated(ab_layout layout) {
    return (ab_operand){.layout = layout, .slot = AB_SLOT_ARENA};
}

static ab_operand dense(int rank, const int64_t *dims) {
    return (ab_operand){.layout = ab_layout_dense(AB_FLOAT32, rank, dims), .slot = AB_SLOT_ARENA};
}

static ab_step gemm_of(int64_t rows) {
    return (ab_step){
        .primitive = {.kind = AB_MATMUL, .matmul.scale = 1},
        .inputs = {repeated((ab_layout){AB_FLOAT32, 2, {rows, 4}, {0}}), dense(2, (int64_t[]){4, 16})},
        .output = dense(2, (int64_t[]){rows, 16})};
}

static ab_status plan(ab_device *device, ab_step step, ab_program **program) {
    return ab_vulkan_program_create(vulkan_of(device), &step, 1, &(ab_program_options){.reproducible = true},
                                    &(size_t){0}, program);
}

static void sizes_beyond_32_bits_are_refused(void **state) {
    (void)state;
    enum { STRIDE = 1 << 20 };
    const int64_t huge = (int64_t)1 << 32;
    ab_device *device = open_private();
    ab_program *none = NULL;
    assert_fails(plan(device, gemm_of(huge), &none), AB_UNSUPPORTED, "an operand spans");
    ab_step pool = {.primitive = {.kind = AB_POOL, .pool.window = {{1, 1}, {STRIDE, 1}, {1, 1}, {0}, {0}}},
                    .inputs = {repeated((ab_layout){AB_FLOAT32, 4, {1, huge, 1, 1}, {0}})},
                    .output = dense(4, (int64_t[]){1, huge / STRIDE, 1, 1})};
    assert_fails(plan(device, pool, &none), AB_UNSUPPORTED, "padded image");
    ab_step sum = {.primitive = {.kind = AB_REDUCE, .reduce = {AB_SUM, 1}},
                   .inputs = {repeated((ab_layout){AB_FLOAT32, 2, {1, INT32_MAX}, {0}})},
                   .output = dense(1, (int64_t[]){1})};
    assert_fails(plan(device, sum, &none), AB_UNSUPPORTED, "terms");
    ab_device_release(device);
}

static VkPipeline last_kernel(ab_device *device, ab_step step) {
    ab_program *program;
    assert_ok(plan(device, step, &program));
    const ab_vulkan_program *own = (const ab_vulkan_program *)program;
    VkPipeline kernel = own->dispatches.items[own->dispatches.count - 1].pipeline;
    ab_vulkan_program_destroy(device->driver, program);
    return kernel;
}

// Two kernels give the same bits on a software driver, but nothing makes them on another.
static void a_reproducible_gemm_has_one_kernel_for_any_rows(void **state) {
    (void)state;
    ab_device *device = open_private();
    assert_ptr_equal(last_kernel(device, gemm_of(1)), last_kernel(device, gemm_of(100)));
    ab_device_release(device);
}

static void equal_steps_share_their_parameters(void **state) {
    (void)state;
    ab_device *device = open_private();
    ab_step steps[] = {gemm_of(100), gemm_of(200), gemm_of(100)};
    size_t scratch_bytes[AB_COUNT_OF(steps)];
    for (size_t i = 0; i < AB_COUNT_OF(steps); i++) {
        ab_program *program;
        assert_ok(ab_vulkan_program_create(vulkan_of(device), steps, i + 1, &(ab_program_options){0},
                                           &scratch_bytes[i], &program));
        ab_vulkan_program_destroy(device->driver, program);
    }
    assert_true(scratch_bytes[0] < scratch_bytes[1] && scratch_bytes[1] == scratch_bytes[2]);
    ab_device_release(device);
}

static struct { int waits, polls, looks; } hasty;

static VkResult return_at_once(VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t timeout) {
    (void)device, (void)info;
    hasty.waits++;
    hasty.polls += timeout == 0;
    return VK_SUCCESS;
}

// Nothing is reached until a wait has returned too soon three times.
static VkResult lag_behind(VkDevice device, VkSemaphore semaphore, uint64_t *value) {
    (void)device, (void)semaphore;
    hasty.looks++;
    *value = hasty.waits > 3;
    return VK_SUCCESS;
}

static void under_moltenvk_only_the_counter_ends_a_wait(void **state) {
    (void)state;
    ab_vulkan vk = {.api = {.WaitSemaphores = return_at_once, .GetSemaphoreCounterValue = lag_behind},
                    .chip.is_portability = true};
    ab_vulkan_timeline timeline = {0};
    ab_vulkan_point first = {&timeline, 1};
    assert_int_equal(ab_vulkan_await(&vk, first, 0), AB_TIMED_OUT);
    assert_ok(ab_vulkan_await(&vk, first, AB_NEVER));
    assert_true(hasty.waits == 4 && hasty.polls == 0 && hasty.looks > hasty.waits);
}

static PFN_vkWaitSemaphores real_wait;

// The work is let finish, as the real device still has it.
static VkResult wait_and_lose(VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t timeout) {
    (void)timeout;
    real_wait(device, info, UINT64_MAX);
    return VK_ERROR_DEVICE_LOST;
}

static void a_lost_device_fails_every_request_and_can_be_opened_again(void **state) {
    (void)state;
    ab_device *device = open_private();
    ab_model *model = load_model(device, LINEAR, NULL);
    ab_tensor *x = make_input(model, 1, 0, 0), *before = NULL, *after = NULL;
    assert_ok(run_x(model, x, &before));
    real_wait = vulkan_of(device)->api.WaitSemaphores;
    vulkan_of(device)->api.WaitSemaphores = wait_and_lose;
    for (int i = 0; i < 2; i++)
        assert_fails(run_x(model, x, &after), AB_DEVICE_ERROR, "has been lost");
    assert_fails(ab_device_health(device), AB_DEVICE_ERROR, "has been lost");

    ab_device *second = open_private();
    ab_model *again = load_model(second, LINEAR, NULL);
    assert_ok(run_x(again, x, &after));
    assert_true(same_bits(before, after));
    release_tensors(x, before, after);
    ab_model_release(model);
    ab_model_release(again);
    ab_device_release(device);
    ab_device_release(second);
}

static void no_barrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to,
                       VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier *barriers,
                       uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                       const VkImageMemoryBarrier *images) {
    (void)commands, (void)from, (void)to, (void)flags, (void)count, (void)barriers;
    (void)buffer_count, (void)buffers, (void)image_count, (void)images;
}

static int run_without_barriers(void) {
    if (!is_validated()) {
        puts("skipped: the validation layer is off");
        return EXIT_SKIPPED;
    }
    ab_device *device = open_private();
    ab_model *model = load_model(device, BLOCK, NULL);
    ab_tensor *x = make_input(model, 1, DEFAULT_LENGTH, 0), *y = NULL;
    vulkan_of(device)->api.CmdPipelineBarrier = no_barrier;
    run_x(model, x, &y);
    release_tensors(x, y);
    ab_model_release(model);
    ab_device_release(device);
    return 0;
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_is_chosen_to_suit_the_device),
        cmocka_unit_test(the_portability_subset_is_enabled_where_it_is_listed),
        cmocka_unit_test(a_missing_feature_is_named),
        cmocka_unit_test(queues_without_graphics_are_preferred),
        cmocka_unit_test(every_tiling_fits_every_form_of_matrix),
        cmocka_unit_test(large_copies_pass_through_the_bounce_buffer),
        cmocka_unit_test(pinned_pages_are_imported_where_the_drivers_would_not_last),
        cmocka_unit_test(only_the_devices_own_memory_is_accepted),
        cmocka_unit_test(sizes_beyond_32_bits_are_refused),
        cmocka_unit_test(a_reproducible_gemm_has_one_kernel_for_any_rows),
        cmocka_unit_test(equal_steps_share_their_parameters),
        cmocka_unit_test(under_moltenvk_only_the_counter_ends_a_wait),
        cmocka_unit_test(a_lost_device_fails_every_request_and_can_be_opened_again),
    };
    int refusal = choose_backend(argc, argv);
    if (refusal)
        return refusal;
    return argc > 2 && strcmp(argv[2], "--without-barriers") == 0 ? run_without_barriers()
                                                                  : cmocka_run_group_tests(tests, NULL, NULL);
}

// Weights that are larger than the device's buffers, and pinned memory in a forked child.
#define _POSIX_C_SOURCE 200809L
#include "testing.h"

#include <sys/wait.h>
#include <unistd.h>

#include "backends/vulkan/driver/memory.h"
#include "device/device.h"
#include "engine/models.h"

// Each table is written in two pieces, which must not be cut apart. Two tables do not fit in a buffer.
enum { TABLES = 3, LIMIT = 6 << 20 };
#define TABLE_DIMS "1300,1024"

static ab_status load_tables(ab_device *device, ab_model **model) {
    onnx_writer writer = {0};
    onnx_input(&writer, "x", AB_INT64, "batch");
    onnx_weights(&writer, "a", TABLE_DIMS, 1);
    onnx_weights(&writer, "b", TABLE_DIMS, 1);
    onnx_weights(&writer, "c", "1024,1300", 1);
    onnx_node(&writer, "Gather", "a,x", "p", "");
    onnx_node(&writer, "Gather", "b,x", "q", "");
    onnx_node(&writer, "Add", "p,q", "sum", "");
    onnx_node(&writer, "MatMul", "sum,c", "y", "");
    onnx_output(&writer, "y");
    onnx_message file = onnx_finish(&writer, 18);
    ab_status status = ab_model_load_memory(device, file.bytes, file.size, NULL, model);
    free(file.bytes);
    return status;
}

static ab_tensor *run_tables(ab_device *device) {
    ab_model *model;
    ab_tensor *x, *y = NULL;
    assert_ok(load_tables(device, &model));
    assert_ok(ab_tensor_wrap(AB_INT64, 1, (int64_t[]){3}, (int64_t[]){0, 1100, 1299}, &x));
    assert_ok(run_x(model, x, &y));
    ab_tensor_release(x);
    ab_model_release(model);
    return y;
}

static ab_vulkan *vulkan_of(const ab_device *device) {
    return (ab_vulkan *)device->driver;
}

static ab_device *open_with_small_buffers(void) {
    ab_device *device = open_gpu(0);
    device->info.largest_buffer = vulkan_of(device)->chip.largest_buffer = LIMIT;
    return device;
}

static void weights_may_be_larger_than_a_buffer(void **state) {
    (void)state;
    ab_device *device = open_gpu(0);
    ab_tensor *wanted = run_tables(device);
    ab_device_release(device);
    for (int mapped = 0; mapped < 2; mapped++) {
        device = open_with_small_buffers();
        vulkan_of(device)->chip.maps_device_memory &= mapped;
        ab_tensor *got = run_tables(device);
        assert_true(same_bits(got, wanted));
        ab_tensor_release(got);
        ab_device_release(device);
    }
    ab_tensor_release(wanted);
}

static struct {
    PFN_vkAllocateMemory allocate;
    int large; // allocations so far
} scarce;

static VkResult refuse_each_last_part(VkDevice device, const VkMemoryAllocateInfo *info,
                                      const VkAllocationCallbacks *allocator, VkDeviceMemory *memory) {
    bool refused = info->allocationSize > LIMIT / 2 && ++scarce.large % TABLES == 0;
    return refused ? VK_ERROR_OUT_OF_DEVICE_MEMORY : scarce.allocate(device, info, allocator, memory);
}

static void a_refused_part_frees_the_earlier_ones(void **state) {
    (void)state;
    ab_device *device = open_with_small_buffers();
    ab_vulkan *vk = vulkan_of(device);
    size_t buffers = vk->buffers->sorted.count;
    scarce.allocate = vk->api.AllocateMemory;
    vk->api.AllocateMemory = refuse_each_last_part;
    ab_model *model = NULL;
    assert_fails(load_tables(device, &model), AB_OUT_OF_MEMORY, "placing the weights");
    assert_true(scarce.large >= TABLES);
    assert_int_equal(vk->buffers->sorted.count, buffers);
    assert_int_equal(memory_stats_of(device, AB_MEMORY_DEVICE).reserved, 0);
    ab_device_release(device);
}

enum { BYTES = 70000, BEFORE = 1, PARENTS = 2, CHILDS = 3 };

static bool holds_only(const uint8_t *bytes, uint8_t value) {
    return bytes[0] == value && memcmp(bytes, bytes + 1, BYTES - 1) == 0;
}

// The child looks only after the parent has written.
static void fork_and_write(uint8_t *bytes) {
    int ends[2], status;
    assert_int_equal(pipe(ends), 0);
    memset(bytes, BEFORE, BYTES);
    pid_t child = fork();
    if (child == 0) {
        bool kept = read(ends[0], &(char){0}, 1) == 1 && holds_only(bytes, BEFORE);
        memset(bytes, CHILDS, BYTES);
        _exit(!kept);
    }
    memset(bytes, PARENTS, BYTES);
    assert_int_equal(write(ends[1], "", 1), 1);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    close(ends[0]);
    close(ends[1]);
}

// Imported pages are shared ones with any driver, and the driver's own are on a GPU.
static void a_forked_child_has_its_own_pinned_pages(void **state) {
    (void)state;
    for (int imported = 0; imported < 2; imported++) {
        ab_device *device = open_gpu(0);
        vulkan_of(device)->chip.unmaps_at_exit = imported;
        ab_tensor *pinned;
        assert_ok(ab_tensor_create_on(device, AB_MEMORY_PINNED, AB_UINT8, 1, (int64_t[]){BYTES}, &pinned));
        fork_and_write(ab_tensor_data(pinned));
        ab_tensor *on_device = copy_to(device, AB_MEMORY_DEVICE, pinned),
                  *back = copy_to(device, AB_MEMORY_HOST, on_device);
        assert_true(holds_only(ab_tensor_data(pinned), PARENTS) && holds_only(ab_tensor_data(back), PARENTS));
        release_tensors(pinned, on_device, back);
        ab_device_release(device);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_may_be_larger_than_a_buffer),
        cmocka_unit_test(a_refused_part_frees_the_earlier_ones),
        cmocka_unit_test(a_forked_child_has_its_own_pinned_pages),
    };
    int refusal = choose_backend(argc, argv);
    return refusal ? refusal : cmocka_run_group_tests(tests, NULL, NULL);
}

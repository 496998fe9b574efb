// What a model takes of a GPU's memory, and when. The argument "cpu" stands for the mock GPU.
#include "testing.h"

#include "engine/api/model.h"
#include "engine/models.h"

enum { MOST_TOGETHER = 64 };

static void weights_exist_once_however_many_lanes_have_run(void **state) {
    (void)state;
    const size_t weight_bytes = sizeof(float[2048][2048]);
    onnx_writer writer = {0};
    onnx_input(&writer, "x", AB_FLOAT32, "batch,2048");
    onnx_weights(&writer, "w", "2048,2048", 1);
    onnx_node(&writer, "MatMul", "x,w", "y", "");
    onnx_output(&writer, "y");
    onnx_message file = onnx_finish(&writer, 18);
    ab_model_options options = {.size = sizeof options, .no_batching = true};
    ab_device *device = open_gpu_with((ab_device_options){.size = sizeof(ab_device_options), .lanes = 4});
    ab_model *model;
    assert_ok(ab_model_load_memory(device, file.bytes, file.size, &options, &model));
    ab_tensor *x = make_input(model, 1, 0, 0);
    assert_ok(ab_model_warmup(model, &(ab_input){"x", x}, 1));
    assert_int_equal(device->info.lanes, 4);
    assert_in_range(memory_stats_of(device, AB_MEMORY_DEVICE).peak_reserved, weight_bytes,
                    2 * weight_bytes - 1);
    ab_tensor_release(x);
    ab_model_release(model);
    ab_device_release(device);
    free(file.bytes);
}

// The lanes are kept busy until all have been submitted, so that these merge.
static void run_together(ab_model *model, ab_tensor *x, int count) {
    ab_future *futures[MOST_TOGETHER];
    ab_lane *lanes[] = {ab_scheduler_borrow(model->replicas->scheduler, 0),
                        ab_scheduler_borrow(model->replicas->scheduler, 1)};
    for (int i = 0; i < count; i++)
        assert_ok(submit_x(model, x, NULL, &futures[i]));
    for (size_t i = 0; i < AB_COUNT_OF(lanes); i++)
        ab_scheduler_give_back(model->replicas->scheduler, lanes[i]);
    for (int i = 0; i < count; i++) {
        assert_true(ab_future_wait(futures[i], AB_FOREVER));
        assert_ok(ab_future_status(futures[i]));
        ab_future_release(futures[i]);
    }
}

static void batches_of_any_size_allocate_nothing_after_warmup(void **state) {
    (void)state;
    ab_device *device = open_gpu(0);
    ab_model *model = load_model(device, BLOCK, NULL);
    ab_tensor *x = make_input(model, 1, DEFAULT_LENGTH, 0);
    assert_ok(ab_model_warmup(model, &(ab_input){"x", x}, 1));
    ab_memory_stats own = memory_stats_of(device, AB_MEMORY_DEVICE),
                    pinned = memory_stats_of(device, AB_MEMORY_PINNED);
    for (int count = 1; count <= MOST_TOGETHER; count += 3)
        run_together(model, x, count);
    ab_stats stats = AB_STATS_INIT;
    ab_model_stats(model, &stats);
    assert_true(stats.batches < stats.requests / 2);
    assert_int_equal(memory_stats_of(device, AB_MEMORY_DEVICE).allocations, own.allocations);
    assert_int_equal(memory_stats_of(device, AB_MEMORY_DEVICE).driver_allocations, own.driver_allocations);
    assert_int_equal(memory_stats_of(device, AB_MEMORY_PINNED).driver_allocations, pinned.driver_allocations);
    ab_tensor_release(x);
    ab_model_release(model);
    ab_device_release(device);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_exist_once_however_many_lanes_have_run),
        cmocka_unit_test(batches_of_any_size_allocate_nothing_after_warmup),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}

// Cancelling a request, or closing its model, while it runs. A gate holds one of its launches meanwhile, and
// no further launch may follow.
#include "testing.h"

#include <stdio.h>

#include "device/device.h"
#include "engine/gate.h"

typedef enum way { CANCEL, CLOSE_AND_CANCEL, CLOSE_AND_DRAIN } way;

static void ask(way how, ab_model *model, ab_future *future) {
    if (how == CANCEL)
        assert_false(ab_future_cancel(future));
    else
        assert_fails(
            ab_model_close(model, how == CLOSE_AND_DRAIN ? AB_CLOSE_DRAIN : AB_CLOSE_CANCEL, AB_NO_WAIT),
            AB_TIMED_OUT, "still on the device");
}

static ab_device *open_with_small_slices(void) {
    ab_device *device = gate_open((ab_device_options){.lanes = 1});
    set_slice_bytes(device, 32 << 10);
    return device;
}

// A model that has a long request. The caller owns `*x`.
typedef ab_model *long_running(ab_device *device, ab_tensor **x);

// Draining shows that the request does have more launches to come.
static void stop_during_launch(long_running *load, long nth, way how) {
    ab_device *device = open_with_small_slices();
    ab_tensor *x;
    ab_model *model = load(device, &x);
    ab_future *future;
    gate_hold(nth, nth);
    assert_ok(submit_x(model, x, NULL, &future));
    gate_await(nth);
    ask(how, model, future);
    assert_false(ab_future_wait(future, AB_NO_WAIT));
    gate_release();
    if (how == CLOSE_AND_DRAIN) {
        assert_ok(ab_future_status(future));
        assert_true(gate_launches() > nth);
    } else {
        assert_fails(ab_future_status(future), AB_CANCELLED, "cancelled while it ran");
        assert_null(ab_future_output(future, 0));
        assert_int_equal(gate_launches(), nth);
    }
    ab_stats stats = stats_of(model);
    assert_true(stats.requests == 1 && stats.failures == (how != CLOSE_AND_DRAIN));
    assert_ok(ab_model_close(model, AB_CLOSE_DRAIN, AB_NO_WAIT));
    ab_future_release(future);
    ab_tensor_release(x);
    ab_model_release(model);
    ab_device_release(device);
}

static void stop_in_every_way(long_running *load, long nth) {
    for (way how = CANCEL; how <= CLOSE_AND_DRAIN; how++)
        stop_during_launch(load, nth, how);
}

static ab_model *load_sliced(ab_device *device, ab_tensor **x) {
    ab_model *model = load_model(device, GELU, NULL);
    *x = make_input(model, 400, 0, 0);
    return model;
}

static void a_request_stops_between_slices(void **state) {
    (void)state;
    stop_in_every_way(load_sliced, 3);
}

static ab_model *load_segmented(ab_device *device, ab_tensor **x) {
    *x = make_count(100);
    return load_range(device, NULL);
}

static void a_request_stops_between_segments(void **state) {
    (void)state;
    stop_in_every_way(load_segmented, 1);
}

static ab_model *load_loop(ab_device *device, ab_tensor **x) {
    onnx_writer writer = {0}, body = {0};
    onnx_input(&body, "i", AB_INT64, "");
    onnx_input(&body, "go", AB_BOOL, "");
    onnx_input(&body, "state", AB_FLOAT32, "3");
    onnx_node(&body, "Tanh", "state", "next", "");
    onnx_output(&body, "go");
    onnx_output(&body, "next");
    onnx_input(&writer, "x", AB_INT64, "1");
    onnx_weights(&writer, "first", "3", 1);
    onnx_loop(&writer, "x,,first", "y", &body);
    *x = make_count(50);
    return load_written(device, &writer, NULL);
}

static void a_request_stops_between_loop_iterations(void **state) {
    (void)state;
    stop_in_every_way(load_loop, 20);
}

// This is one launch of 137 GFLOP, which no processor gets through before the launch first looks up.
static ab_model *load_long_launch(ab_device *device, ab_tensor **x) {
    enum { PRODUCTS = 512 };
    onnx_writer writer = {0};
    onnx_input(&writer, "x", AB_FLOAT32, "512,512");
    char inputs[32] = "x,x", output[16];
    for (int i = 1; i <= PRODUCTS; i++) {
        snprintf(output, sizeof output, i == PRODUCTS ? "y" : "p%d", i);
        onnx_node(&writer, "MatMul", inputs, output, "");
        snprintf(inputs, sizeof inputs, "%s,x", output);
    }
    ab_model *model = load_written(device, &writer, NULL);
    *x = make_input(model, 512, 0, 0);
    return model;
}

static bool computes_on_caller(void) {
    ab_device *device = gate_open((ab_device_options){0});
    bool does = device->info.computes_on_caller;
    ab_device_release(device);
    return does;
}

static void a_launch_on_the_cpu_stops_between_steps(void **state) {
    (void)state;
    if (!computes_on_caller())
        skip();
    stop_during_launch(load_long_launch, 1, CANCEL);
    stop_during_launch(load_long_launch, 1, CLOSE_AND_CANCEL);
}

// It has started, so cancelling gives false. But it holds no lane, and so ends without waiting for one.
static void a_request_that_has_yielded_stops_at_once(void **state) {
    (void)state;
    for (way how = CANCEL; how <= CLOSE_AND_CANCEL; how++) {
        ab_device *device = open_with_small_slices();
        ab_tensor *x;
        ab_model *model = load_sliced(device, &x), *other = load_model(device, GELU, NULL);
        ab_future *large, *overtaking;
        gate_hold(1, 1);
        assert_ok(submit_x(model, x, NULL, &large));
        gate_await(1);
        assert_ok(submit_x(other, x, NULL, &overtaking));
        gate_hold(2, 2);
        gate_await(2);
        assert_false(ab_future_queued(large));
        if (how == CANCEL)
            assert_false(ab_future_cancel(large));
        else
            assert_ok(ab_model_close(model, AB_CLOSE_CANCEL, AB_NO_WAIT));
        assert_true(ab_future_wait(large, AB_NO_WAIT));
        assert_int_equal(ab_future_status(large), AB_CANCELLED);
        gate_release();
        assert_ok(ab_future_status(overtaking));
        ab_future_release(large);
        ab_future_release(overtaking);
        ab_tensor_release(x);
        ab_model_release(model);
        ab_model_release(other);
        ab_device_release(device);
    }
}

// A GPU leaves the determinant to the CPU, so a batch is two launches there.
static ab_model *load_in_three_segments(ab_device *device) {
    onnx_writer writer = {0};
    onnx_input(&writer, "x", AB_FLOAT32, "batch,32");
    onnx_weights(&writer, "in", "32,12", 1);
    onnx_weights(&writer, "out", "3,32", 1);
    onnx_integers(&writer, "shape", "0,3,2,2");
    onnx_node(&writer, "MatMul", "x,in", "entries", "");
    onnx_node(&writer, "Reshape", "entries,shape", "matrices", "");
    onnx_node(&writer, "Det", "matrices", "volumes", "");
    onnx_node(&writer, "MatMul", "volumes,out", "y", "");
    return load_written(device, &writer,
                        &(ab_model_options){.size = sizeof(ab_model_options), .reproducible = true});
}

static void a_batch_stops_only_when_none_of_it_is_wanted(void **state) {
    (void)state;
    if (computes_on_caller())
        skip();
    for (int cancelled = 1; cancelled <= 2; cancelled++) {
        ab_device *device = gate_open((ab_device_options){.lanes = 1});
        ab_model *model = load_in_three_segments(device);
        ab_tensor *x = make_input(model, 1, 0, 0);
        ab_future *alone, *merged[2];
        gate_hold(2, 2);
        assert_ok(submit_x(model, x, NULL, &alone));
        gate_await(2);
        for (int i = 0; i < 2; i++)
            assert_ok(submit_x(model, x, NULL, &merged[i]));
        gate_hold(3, 3);
        gate_await(3);
        for (int i = 0; i < cancelled; i++)
            assert_false(ab_future_cancel(merged[i]));
        gate_release();
        assert_ok(ab_future_status(alone));
        assert_int_equal(ab_future_status(merged[1]), cancelled == 2 ? AB_CANCELLED : AB_OK);
        assert_true(cancelled == 2 || same_bits(ab_future_output(merged[1], 0), ab_future_output(alone, 0)));
        assert_int_equal(gate_launches(), cancelled == 2 ? 3 : 4);
        ab_future_release(alone);
        ab_future_release(merged[0]);
        ab_future_release(merged[1]);
        ab_tensor_release(x);
        ab_model_release(model);
        ab_device_release(device);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_stops_between_slices),
        cmocka_unit_test(a_request_stops_between_segments),
        cmocka_unit_test(a_request_stops_between_loop_iterations),
        cmocka_unit_test(a_launch_on_the_cpu_stops_between_steps),
        cmocka_unit_test(a_request_that_has_yielded_stops_at_once),
        cmocka_unit_test(a_batch_stops_only_when_none_of_it_is_wanted),
    };
    return RUN_GATED(tests, argc, argv);
}

// The bounds on memory: `request_memory_limit` for one request, and `memory_limit` for a whole device.
#include "testing.h"

#include "engine/api/model.h"
#include "engine/gate.h"

enum { LIMIT = 1 << 20, GELU_ROW_BYTES = 400 };
static const ab_model_options limited = {.size = sizeof limited, .request_memory_limit = LIMIT};

static uint64_t driver_allocations(ab_device *device) {
    return memory_stats_of(device, AB_MEMORY_DEVICE).driver_allocations +
           memory_stats_of(device, AB_MEMORY_PINNED).driver_allocations;
}

static size_t peak_reserved(ab_device *device) {
    return memory_stats_of(device, AB_MEMORY_DEVICE).peak_reserved +
           memory_stats_of(device, AB_MEMORY_PINNED).peak_reserved;
}

// Nothing may be left in the budget but the device's own buffers.
static void close_all(ab_model *model, ab_device *device) {
    assert_int_equal(charged_beyond_buffers(device), 0);
    ab_model_release(model);
    ab_device_release(device);
}

// Runs `rows` rows of this length.
static ab_status try_sizes(ab_model *model, int64_t rows, int64_t length) {
    ab_tensor *x = make_input(model, rows, length, 0), *y = NULL;
    ab_status status = run_x(model, x, &y);
    assert_true((status == AB_OK) == (y != NULL));
    release_tensors(x, y);
    return status;
}

// Each of the two limits in turn is LIMIT. The request must be refused before it takes anything.
static void expect_refusal(model_kind kind, int64_t rows, int64_t length) {
    for (int of_device = 0; of_device < 2; of_device++) {
        ab_device *device = gate_open((ab_device_options){.memory_limit = of_device ? LIMIT : 0});
        ab_model *model = load_model(device, kind, of_device ? NULL : &limited);
        assert_ok(try_sizes(model, 1, 2));
        uint64_t allocations = driver_allocations(device);
        assert_fails(try_sizes(model, rows, length), of_device ? AB_OUT_OF_MEMORY : AB_INVALID_ARGUMENT,
                     of_device ? "memory_limit of 1048576" : "one request may take 1048576");
        assert_int_equal(gate_launches(), 1);
        assert_ok(try_sizes(model, 1, 2)); // which would allocate if the lane had been trimmed
        assert_int_equal(driver_allocations(device), allocations);
        close_all(model, device);
    }
}

static void outputs_that_are_too_large_are_refused_before_anything_is_allocated(void **state) {
    (void)state;
    expect_refusal(GELU, LIMIT / GELU_ROW_BYTES + 1, 0);
}

static void so_is_a_row_whose_activations_are_too_large(void **state) {
    (void)state;
    expect_refusal(PAIRWISE, 1, 1024);
    expect_refusal(PAIRWISE, 5, 1024);
}

static void a_request_whose_rows_fit_runs_in_slices_within_the_limit(void **state) {
    (void)state;
    for (int of_device = 0; of_device < 2; of_device++) {
        ab_device *device = gate_open((ab_device_options){.memory_limit = of_device ? LIMIT : 0});
        ab_model *model = load_model(device, PAIRWISE, of_device ? NULL : &limited);
        assert_ok(try_sizes(model, 64, 128));
        assert_true(gate_launches() >= 4);
        assert_true(peak_reserved(device) <=
                    LIMIT + (64 << 10)); // the weights and the flags are no request's
        close_all(model, device);
    }
}

static void requests_that_fit_alone_do_not_fail_for_being_merged(void **state) {
    (void)state;
    ab_device *device = gate_open((ab_device_options){.lanes = 1});
    ab_model_options options = limited;
    options.max_batch = 64;
    ab_model *model = load_model(device, PAIRWISE, &options);
    ab_tensor *x = make_input(model, 1, 256, 0);
    ab_future *futures[9];
    gate_hold(1, 1);
    for (size_t i = 0; i < AB_COUNT_OF(futures); i++) {
        assert_ok(submit_x(model, x, NULL, &futures[i]));
        gate_await(1);
    }
    gate_release();
    for (size_t i = 0; i < AB_COUNT_OF(futures); i++) {
        assert_ok(ab_future_status(futures[i]));
        ab_future_release(futures[i]);
    }
    assert_true(gate_launches() > 2);
    ab_tensor_release(x);
    close_all(model, device);
}

static void an_output_whose_size_comes_from_data_is_bounded_too(void **state) {
    (void)state;
    for (int of_device = 0; of_device < 2; of_device++) {
        ab_device *device = gate_open((ab_device_options){.memory_limit = of_device ? LIMIT : 0});
        ab_model *model = load_range(device, of_device ? NULL : &limited);
        ab_tensor *large = make_count(LIMIT / sizeof(int64_t) + 1), *small = make_count(10000), *y = NULL;
        assert_fails(run_x(model, large, &y), of_device ? AB_OUT_OF_MEMORY : AB_INVALID_ARGUMENT, "1048576");
        assert_int_equal(gate_launches(), 1);
        assert_true(peak_reserved(device) < LIMIT / 8);
        assert_ok(run_x(model, small, &y));
        assert_int_equal(((int64_t *)ab_tensor_data(y))[9999], 9999);
        release_tensors(large, small, y);
        close_all(model, device);
    }
}

static void outputs_are_charged_while_in_flight_and_refunded_however_that_ends(void **state) {
    (void)state;
    enum { ROWS = 256, OUTPUT_BYTES = sizeof(float[ROWS][DEFAULT_LENGTH][WIDTH]) };
    const ab_status endings[] = {AB_OK, AB_INVALID_ARGUMENT, AB_CANCELLED};
    for (size_t i = 0; i < AB_COUNT_OF(endings); i++) {
        ab_device *device = gate_open((ab_device_options){.lanes = 1});
        set_slice_bytes(device, OUTPUT_BYTES / 2);
        ab_model *model = load_model(device, EMBEDDING, NULL);
        ab_tensor *x = make_input(model, ROWS, DEFAULT_LENGTH, 0);
        if (endings[i] == AB_INVALID_ARGUMENT)
            ((int64_t *)ab_tensor_data(x))[ROWS * DEFAULT_LENGTH - 1] = VOCABULARY;
        ab_future *running, *waiting;
        gate_hold(2, 2);
        assert_ok(submit_x(model, x, NULL, &running));
        gate_await(2);
        assert_ok(submit_x(model, x, NULL, &waiting));
        assert_int_equal(charged_beyond_buffers(device),
                         OUTPUT_BYTES); // once, and not for the one that waits
        assert_true(ab_future_cancel(waiting));
        if (endings[i] == AB_CANCELLED)
            ab_future_cancel(running);
        gate_release();
        assert_int_equal(ab_future_status(running), endings[i]);
        close_all(model, device);
        ab_future_release(running);
        ab_future_release(waiting);
        ab_tensor_release(x);
    }
}

static bool is_waiting_for_memory(const ab_model *model) {
    ab_mutex_lock(&model->replicas->scheduler->lock);
    bool is = model->replicas->scheduler->oom_waiters > 0;
    ab_mutex_unlock(&model->replicas->scheduler->lock);
    return is;
}

// A large request's output takes three quarters of the limit. During its second slice another request comes,
// whose output of 28% is made in this memory.
static void run_two_that_fit_only_in_turn(int lanes, ab_memory memory) {
    enum { COUNT = LIMIT / sizeof(int64_t) * 28 / 100 };
    ab_device *device = gate_open((ab_device_options){.lanes = lanes, .memory_limit = LIMIT});
    set_slice_bytes(device, LIMIT / 64);
    ab_model *model = load_model(device, GELU, NULL), *other = load_range(device, NULL);
    ab_tensor *x = make_input(model, LIMIT / GELU_ROW_BYTES * 3 / 4, 0, 0), *count = make_count(COUNT);
    ab_future *first, *second;
    gate_hold(2, 2);
    assert_ok(submit_x(model, x, NULL, &first));
    gate_await(2);
    assert_ok(submit_x(other, count,
                       &(ab_submit_options){.size = sizeof(ab_submit_options), .output_memory = memory},
                       &second));
    while (lanes > 1 && !is_waiting_for_memory(other))
        require(!ab_future_wait(second, AB_MILLISECONDS(1)), "the second request did not wait");
    gate_release();
    assert_ok(ab_future_status(first));
    assert_ok(ab_future_status(second));
    assert_int_equal(ab_tensor_shape(ab_future_output(second, 0))[0], COUNT);
    ab_future_release(first);
    ab_future_release(second);
    release_tensors(x, count);
    ab_model_release(other);
    close_all(model, device);
}

static void a_request_waits_for_memory_that_another_lane_is_using(void **state) {
    (void)state;
    for (ab_memory memory = AB_MEMORY_HOST; memory <= AB_MEMORY_DEVICE; memory++)
        run_two_that_fit_only_in_turn(2, memory);
}

static void a_request_waits_for_memory_that_a_request_between_slices_is_using(void **state) {
    (void)state;
    run_two_that_fit_only_in_turn(1, AB_MEMORY_HOST);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outputs_that_are_too_large_are_refused_before_anything_is_allocated),
        cmocka_unit_test(so_is_a_row_whose_activations_are_too_large),
        cmocka_unit_test(a_request_whose_rows_fit_runs_in_slices_within_the_limit),
        cmocka_unit_test(requests_that_fit_alone_do_not_fail_for_being_merged),
        cmocka_unit_test(an_output_whose_size_comes_from_data_is_bounded_too),
        cmocka_unit_test(outputs_are_charged_while_in_flight_and_refunded_however_that_ends),
        cmocka_unit_test(a_request_waits_for_memory_that_another_lane_is_using),
        cmocka_unit_test(a_request_waits_for_memory_that_a_request_between_slices_is_using),
    };
    return RUN_GATED(tests, argc, argv);
}

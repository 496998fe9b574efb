// A model whose sizes depend on data: its outputs, its memory, and what it refuses.
#include "testing.h"

#include <pthread.h>

#include "base/alloc.h"
#include "device/faulty_backend.h"
#include "engine/api/model.h"
#include "engine/models.h"

// With n the sum of x, and m the sum of the numbers below n: x squared, the numbers below n, and those below
// m. So there are three segments, and the last reads what both others made.
static ab_model *load_counter(ab_device *device) {
    onnx_writer writer = {0};
    onnx_input(&writer, "x", AB_INT64, "batch");
    onnx_integers(&writer, "zero", "0");
    onnx_integers(&writer, "one", "1");
    onnx_node(&writer, "Mul", "x,x", "squares", "");
    onnx_node(&writer, "ReduceSum", "x", "n", "");
    onnx_node(&writer, "Range", "zero,n,one", "below_n", "");
    onnx_node(&writer, "ReduceSum", "below_n", "m", "");
    onnx_node(&writer, "Range", "zero,m,one", "below_m", "");
    onnx_node(&writer, "Concat", "squares,below_n,below_m", "y", "axis=0");
    onnx_output(&writer, "y");
    onnx_message file = onnx_finish(&writer, 17);
    ab_model *model;
    assert_ok(ab_model_load_memory(device, file.bytes, file.size, NULL, &model));
    free(file.bytes);
    return model;
}

static ab_tensor *vector(int64_t length) {
    ab_tensor *tensor;
    assert_ok(ab_tensor_create(AB_INT64, 1, &length, &tensor));
    return tensor;
}

static ab_tensor *summing_to(int64_t n) {
    ab_tensor *x = vector(2);
    memcpy(ab_tensor_data(x), (int64_t[]){-3, n + 3}, 2 * sizeof n);
    return x;
}

static int64_t output_length(int64_t n) {
    return 2 + n + n * (n - 1) / 2;
}

static bool is_counted(const ab_tensor *y, int64_t n) {
    const int64_t *got = ab_tensor_data(y);
    bool right = ab_tensor_shape(y)[0] == output_length(n) && got[0] == 9 && got[1] == (n + 3) * (n + 3);
    for (int64_t i = 0; right && i < output_length(n) - 2; i++)
        right = got[2 + i] == (i < n ? i : i - n);
    return right;
}

static void run_and_check(ab_model *model, int64_t n) {
    ab_tensor *x = summing_to(n), *y = NULL;
    assert_ok(run_x(model, x, &y));
    assert_true(is_counted(y, n));
    release_tensors(x, y);
}

static ab_device *open_device(size_t memory_limit) {
    ab_device *device;
    assert_ok(faulty_open(
        backend_name, &(ab_device_options){.size = sizeof(ab_device_options), .memory_limit = memory_limit},
        &device));
    return device;
}

static void close_all(ab_model *model, ab_device *device) {
    ab_model_release(model);
    ab_device_release(device);
}

// Repeats make executables, and growing sizes move the buffers under them. The second pass stages every
// tensor.
static void sizes_come_and_go_through_a_small_plan_cache(void **state) {
    (void)state;
    static const int64_t sizes[] = {3, 3, 3, 0, 0, 1, 90, 3, 3, 700, 90, 90, 3, 5, 6, 7, 8, 9, 3};
    for (int staged = 0; staged < 2; staged++) {
        ab_device *device = open_device(0);
        if (staged)
            behave_as_a_gpu(device);
        ab_model *model = load_counter(device);
        model->replicas->instance->plans.capacity = 8;
        for (size_t i = 0; i < AB_COUNT_OF(sizes); i++)
            run_and_check(model, sizes[i]);
        assert_int_equal(model->replicas->instance->plans.count, 8);
        close_all(model, device);
    }
}

enum { CLIENTS = 6, SIZES = 40, RUNS = 3 * SIZES };

typedef struct client {
    pthread_t thread;
    ab_model *model;
    ab_tensor **inputs; // by their sum
    int number, right;
} client;

// Each has a request of its own in the queue while it runs another.
static void *client_main(void *argument) {
    client *self = argument;
    for (int i = 0; i < RUNS; i++) {
        int queued = (i + 7 * self->number) % SIZES, direct = i / 3;
        ab_future *future = NULL;
        ab_tensor *y = NULL;
        self->right += submit_x(self->model, self->inputs[queued], NULL, &future) == AB_OK &&
                       run_x(self->model, self->inputs[direct], &y) == AB_OK && is_counted(y, direct) &&
                       ab_future_status(future) == AB_OK && is_counted(ab_future_output(future, 0), queued);
        ab_future_release(future);
        ab_tensor_release(y);
    }
    return NULL;
}

static void threads_get_their_own_sizes_while_plans_are_dropped(void **state) {
    (void)state;
    ab_tensor *inputs[SIZES];
    for (int n = 0; n < SIZES; n++)
        inputs[n] = summing_to(n);
    for (int staged = 0; staged < 2; staged++) {
        ab_device *device = open_device(0);
        if (staged)
            behave_as_a_gpu(device);
        ab_model *model = load_counter(device);
        model->replicas->instance->plans.capacity = 8;
        client clients[CLIENTS];
        for (int i = 0; i < CLIENTS; i++) {
            clients[i] = (client){.model = model, .inputs = inputs, .number = i};
            assert_int_equal(pthread_create(&clients[i].thread, NULL, client_main, &clients[i]), 0);
        }
        for (int i = 0; i < CLIENTS; i++)
            pthread_join(clients[i].thread, NULL);
        for (int i = 0; i < CLIENTS; i++)
            assert_int_equal(clients[i].right, RUNS);
        close_all(model, device);
    }
    release_each(inputs, SIZES);
}

static void a_callers_output_must_turn_out_to_fit(void **state) {
    (void)state;
    ab_device *device = open_device(0);
    ab_model *model = load_counter(device);
    ab_tensor *x = summing_to(4), *right = vector(output_length(4)), *wrong = vector(5);
    assert_fails(run_x(model, x, &wrong), AB_INVALID_ARGUMENT,
                 "output 'y' has the wrong size: expected int64 [12], given int64 [5]");
    assert_fails(run_x(model, x, &x), AB_INVALID_ARGUMENT, "shares memory");
    assert_ok(run_x(model, x, &right));
    assert_true(is_counted(right, 4));
    release_tensors(x, right, wrong);
    close_all(model, device);
}

static void it_warms_up_and_is_submitted_but_neither_merges_nor_runs_on_a_stream(void **state) {
    (void)state;
    ab_device *device = open_device(0);
    ab_model *model = load_counter(device);
    ab_tensor *x = summing_to(6), *y = vector(output_length(6));
    assert_false(ab_model_batchable(model));
    assert_non_null(strstr(ab_model_report(model), "node 'below_n' has sizes that depend on data"));
    assert_ok(ab_model_warmup(model, &(ab_input){"x", x}, 1));
    ab_future *future;
    assert_ok(submit_x(model, x, NULL, &future));
    assert_ok(ab_future_status(future));
    assert_true(is_counted(ab_future_output(future, 0), 6));
    ab_future_release(future);
    ab_stream stream;
    assert_ok(ab_stream_default(device, &stream));
    assert_fails(ab_model_enqueue(model, stream, &(ab_input){"x", x}, 1, &y, 1, NULL, &future),
                 AB_UNSUPPORTED, "below_n");
    release_tensors(x, y);
    close_all(model, device);
}

static void a_size_past_the_memory_limit_fails_alone(void **state) {
    (void)state;
    ab_device *device = open_device(8 << 20);
    ab_model *model = load_counter(device);
    ab_tensor *large = summing_to(4 << 20), *absurd = summing_to(INT64_MAX / 2), *y = NULL;
    assert_int_equal(run_x(model, large, &y), AB_OUT_OF_MEMORY);
    assert_fails(run_x(model, absurd, &y), AB_INVALID_ARGUMENT, "too large");
    assert_null(y);
    run_and_check(model, 10);
    release_tensors(large, absurd);
    close_all(model, device);
}

static void any_allocation_of_a_run_may_fail(void **state) {
    (void)state;
    ab_device *keeper = open_device(0); // or a GPU's context would be rebuilt each time
    bool fired = true;
    for (long nth = 1; fired; nth++) {
        ab_device *device = open_device(0);
        ab_model *model = load_counter(device);
        ab_tensor *x = summing_to(5), *y = NULL;
        ab_fault_arm(nth, nth % 2);
        ab_status status = run_x(model, x, &y);
        fired = ab_fault_fired();
        ab_fault_arm(0, false);
        assert_true(status == AB_OK || (fired && !y));
        if (y)
            assert_true(is_counted(y, 5));
        run_and_check(model, 5);
        release_tensors(x, y);
        close_all(model, device);
    }
    ab_device_release(keeper);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_come_and_go_through_a_small_plan_cache),
        cmocka_unit_test(threads_get_their_own_sizes_while_plans_are_dropped),
        cmocka_unit_test(a_callers_output_must_turn_out_to_fit),
        cmocka_unit_test(it_warms_up_and_is_submitted_but_neither_merges_nor_runs_on_a_stream),
        cmocka_unit_test(a_size_past_the_memory_limit_fails_alone),
        cmocka_unit_test(any_allocation_of_a_run_may_fail),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}

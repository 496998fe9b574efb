// Blocking callers in a crowd, who copy their own large tensors. The argument "cpu" stands for the mock GPU.
#include "testing.h"

#include "base/alloc.h"
#include "engine/api/model.h"
#include "engine/models.h"
#include "engine/request/bounce.h"

enum { OUTPUTS = AB_FEW_PORTS + 2, SMALL = 3, LARGE = 300 }; // rows, or ids in a row

static uint64_t count_pinned_allocations(const ab_model *model) {
    return memory_stats_of(ab_model_device(model), AB_MEMORY_PINNED).allocations;
}

static ab_model *load_on_gpu(model_kind kind, const ab_model_options *options) {
    ab_device *device = open_gpu(0);
    ab_model *model = load_model(device, kind, options);
    ab_device_release(device);
    return model;
}

// Each output is the one before, plus the input.
static ab_model *load_fan(void) {
    onnx_writer writer = {0};
    onnx_input(&writer, "x", AB_FLOAT32, "batch,32");
    for (int i = 0; i < OUTPUTS; i++) {
        char terms[] = {i ? (char)('a' + i - 1) : 'x', ',', 'x', 0}, sum[] = {(char)('a' + i), 0};
        onnx_node(&writer, "Add", terms, sum, "");
        onnx_output(&writer, sum);
    }
    onnx_message file = onnx_finish(&writer, 18);
    ab_device *device = open_gpu(0);
    ab_model *model;
    assert_ok(ab_model_load_memory(device, file.bytes, file.size, NULL, &model));
    free(file.bytes);
    ab_device_release(device);
    return model;
}

// The engine takes a crowd to be there while any thread waits for a future.
static ab_status run_in_crowd(ab_model *model, ab_tensor *x, ab_tensor **outputs) {
    ab_add_gpu_waiters(1);
    ab_status status = ab_model_run(model, &(ab_input){"x", x}, 1, outputs, ab_model_output_count(model));
    ab_add_gpu_waiters(-1);
    return status;
}

// Every other output is the caller's own. Returns the number of bounce buffers.
static uint64_t check_fan(ab_model *model, int64_t rows, long failing_point) {
    ab_tensor *x = make_input(model, rows, 0, 1), *alone[OUTPUTS] = {0}, *given[OUTPUTS] = {0}, *got[OUTPUTS];
    uint64_t before = count_pinned_allocations(model);
    assert_ok(ab_model_run(model, &(ab_input){"x", x}, 1, alone, OUTPUTS));
    assert_int_equal(count_pinned_allocations(model), before);
    for (int i = 0; i < OUTPUTS; i += 2)
        given[i] = make_input(model, rows, 0, 2);
    memcpy(got, given, sizeof got);
    ab_fault_arm(failing_point, false);
    ab_status status = run_in_crowd(model, x, got);
    assert_true(status == AB_OK || (failing_point && ab_fault_fired()));
    ab_fault_arm(0, false);
    for (int i = 0; i < OUTPUTS; i++) {
        assert_true(got[i] == given[i] || (status == AB_OK && !given[i]));
        require(status != AB_OK || got[i], "output %d is missing", i);
        assert_true(status != AB_OK || (got[i]->memory == AB_MEMORY_HOST && same_bits(got[i], alone[i])));
        release_tensors(got[i], alone[i]);
    }
    ab_tensor_release(x);
    return count_pinned_allocations(model) - before;
}

static void only_large_tensors_are_bounced_and_the_bits_are_the_same(void **state) {
    (void)state;
    ab_model *model = load_fan();
    assert_int_equal(check_fan(model, SMALL, 0), 0);
    assert_int_equal(check_fan(model, LARGE, 0), 1 + OUTPUTS);
    ab_model_release(model);
}

static void a_bounce_buffer_that_cannot_be_made_is_done_without(void **state) {
    (void)state;
    ab_model *model = load_fan();
    int one_fewer = 0;
    for (long nth = 1; nth == 1 || ab_fault_fired(); nth++)
        one_fewer += check_fan(model, LARGE, nth) == OUTPUTS;
    assert_true(one_fewer > 0);
    ab_model_release(model);
}

static void a_failed_request_leaves_the_caller_its_own_output(void **state) {
    (void)state;
    ab_model *model = load_on_gpu(EMBEDDING, NULL);
    ab_tensor *x = make_input(model, 1, LARGE, 1), *y = NULL;
    assert_ok(run_x(model, x, &y));
    ab_tensor *given = y;
    ((int64_t *)ab_tensor_data(x))[7] = VOCABULARY;
    assert_fails(run_in_crowd(model, x, &y), AB_INVALID_ARGUMENT, "element 7 of input 'x'");
    assert_ptr_equal(y, given);
    release_tensors(x, y);
    ab_model_release(model);
}

static void a_padded_request_is_still_cut_back(void **state) {
    (void)state;
    ab_model_options padded = {.size = sizeof padded, .pad = &(ab_pad){"x", 0}, .pad_count = 1};
    ab_model *model = load_on_gpu(EMBEDDING, &padded);
    ab_tensor *x = make_input(model, 20, LARGE, 1), *alone = NULL, *y = NULL;
    assert_ok(run_x(model, x, &alone));
    assert_ok(run_in_crowd(model, x, &y));
    assert_true(same_bits(y, alone));
    release_tensors(x, alone, y);
    ab_model_release(model);
}

static ab_future *submit_in_crowd(ab_model *model, ab_tensor *x, ab_tensor *y, ab_future_callback *callback) {
    ab_submit_options options = {.size = sizeof options, .run_here = true, .callback = callback};
    ab_future *future;
    ab_add_gpu_waiters(1);
    assert_ok(ab_model_submit(model, &(ab_input){"x", x}, 1, &y, 1, &options, &future));
    ab_add_gpu_waiters(-1);
    return future;
}

static void ignore_completion(ab_future *future, void *context) {
    (void)future, (void)context;
}

// Nobody may ever ask such a future, so an output that can be read in another way must not wait to be
// fetched.
static void a_submission_bounces_only_outputs_that_its_future_alone_leads_to(void **state) {
    (void)state;
    enum { MADE, SUPPLIED, WITH_CALLBACK };
    ab_model *model = load_on_gpu(GELU, NULL);
    ab_tensor *x = make_input(model, LARGE, 0, 1), *alone = NULL;
    assert_ok(run_x(model, x, &alone));
    for (int way = MADE; way <= WITH_CALLBACK; way++) {
        ab_tensor *y = way == SUPPLIED ? make_input(model, LARGE, 0, 2) : NULL;
        uint64_t before = count_pinned_allocations(model);
        ab_future *future = submit_in_crowd(model, x, y, way == WITH_CALLBACK ? ignore_completion : NULL);
        assert_int_equal(count_pinned_allocations(model) - before, way == MADE ? 2 : 1);
        assert_ok(ab_future_status(future));
        assert_int_equal(ab_future_output(future, 0)->memory, AB_MEMORY_HOST);
        assert_true(same_bits(ab_future_output(future, 0), alone));
        ab_future_release(future);
        ab_tensor_release(y);
    }
    release_tensors(x, alone);
    ab_model_release(model);
}

static void bounced_outputs_outlive_their_model_whether_or_not_they_are_read(void **state) {
    (void)state;
    ab_model *model = load_on_gpu(GELU, NULL);
    ab_tensor *x = make_input(model, LARGE, 0, 1), *alone = NULL;
    assert_ok(run_x(model, x, &alone));
    ab_future *read = submit_in_crowd(model, x, NULL, NULL), *unread = submit_in_crowd(model, x, NULL, NULL);
    ab_model_release(model);
    ab_future_release(unread);
    assert_ok(ab_future_status(read));
    assert_true(same_bits(ab_future_output(read, 0), alone));
    ab_future_release(read);
    release_tensors(x, alone);
}

static void inputs_of_many_sizes_share_a_block(void **state) {
    (void)state;
    ab_model *model = load_on_gpu(LINEAR, NULL);
    ab_device *device = ab_model_device(model);
    uint64_t before = memory_stats_of(device, AB_MEMORY_PINNED).driver_allocations;
    int waiting_callers = 0; // it grows past the number at which the copy streams
    for (int64_t rows = 520; rows < 1024; rows += 50, waiting_callers += 2) {
        ab_tensor *x = make_input(model, rows, 0, 0);
        ab_request request;
        assert_ok(ab_request_init(&request, model->replicas->instance, &(ab_input){"x", x}, 1));
        ab_bounce_inputs(&request, waiting_callers);
        assert_memory_equal(ab_tensor_data(request.ports[0].bounce), ab_tensor_data(x), x->bytes);
        ab_request_deinit(&request);
        ab_tensor_release(x);
    }
    assert_int_equal(memory_stats_of(device, AB_MEMORY_PINNED).driver_allocations - before, 1);
    ab_model_release(model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_large_tensors_are_bounced_and_the_bits_are_the_same),
        cmocka_unit_test(a_bounce_buffer_that_cannot_be_made_is_done_without),
        cmocka_unit_test(a_failed_request_leaves_the_caller_its_own_output),
        WITHOUT_PACKING(a_padded_request_is_still_cut_back),
        cmocka_unit_test(a_submission_bounces_only_outputs_that_its_future_alone_leads_to),
        cmocka_unit_test(bounced_outputs_outlive_their_model_whether_or_not_they_are_read),
        cmocka_unit_test(inputs_of_many_sizes_share_a_block),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}

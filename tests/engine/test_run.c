// One caller: right answers in every kind of memory, clear errors, plans, and streams.
#include "testing.h"

#include <math.h>
#include <stdio.h>

#include "device/faulty_backend.h"
#include "engine/api/model.h"
#include "engine/models.h"

static ab_device *device;

static int open_device(void **state) {
    (void)state;
    return ab_device_open(backend_name, NULL, &device) != AB_OK;
}

static int close_device(void **state) {
    (void)state;
    ab_device_release(device);
    return 0;
}

static ab_tensor *tensor_like(const ab_tensor *model, ab_device *owner, ab_memory memory) {
    ab_tensor *tensor;
    assert_ok(ab_tensor_create_on(owner, memory, ab_tensor_dtype(model), ab_tensor_rank(model),
                                  ab_tensor_shape(model), &tensor));
    return tensor;
}

// The writer's weights are a known sequence, so the answer can be worked out here.
static void a_linear_layer_matches_arithmetic_at_sizes_between_buckets(void **state) {
    (void)state;
    enum { OUTPUTS = 48 };
    float weights[OUTPUTS][WIDTH], bias[OUTPUTS];
    uint64_t random = 0;
    for (int i = 0; i < OUTPUTS * WIDTH; i++)
        weights[i / WIDTH][i % WIDTH] = 0.2F * random_unit(&random);
    for (int i = 0; i < OUTPUTS; i++)
        bias[i] = random_unit(&random);
    ab_model *model = load_model(device, LINEAR, NULL);
    const int64_t sizes[] = {10, 2, 10, 0, 9, 9, 9, 133, 1};
    for (size_t turn = 0; turn < AB_COUNT_OF(sizes); turn++) {
        ab_tensor *x = make_input(model, sizes[turn], 0, turn), *y = NULL;
        assert_ok(run_x(model, x, &y));
        assert_true(ab_tensor_shape(y)[0] == sizes[turn] && ab_tensor_shape(y)[1] == OUTPUTS);
        for (int64_t i = 0; i < sizes[turn] * OUTPUTS; i++) {
            double wanted = bias[i % OUTPUTS];
            for (int k = 0; k < WIDTH; k++)
                wanted +=
                    (double)weights[i % OUTPUTS][k] * ((float *)ab_tensor_data(x))[i / OUTPUTS * WIDTH + k];
            assert_true(fabs(((float *)ab_tensor_data(y))[i] - wanted) < 1e-5);
        }
        ab_tensor_release(x);
        ab_tensor_release(y);
    }
    ab_model_release(model);
}

static void tensors_may_be_in_any_memory(void **state) {
    (void)state;
    ab_model *model = load_model(device, BLOCK, NULL);
    for (int pairing = 0; pairing < 9; pairing++) {
        ab_tensor *x = make_input(model, 9, 7, (uint64_t)pairing), *wanted = NULL;
        assert_ok(run_x(model, x, &wanted));
        ab_tensor *placed = tensor_like(x, device, (ab_memory)(pairing / 3));
        ab_tensor *y = tensor_like(wanted, device, (ab_memory)(pairing % 3));
        assert_ok(ab_tensor_copy(x, placed));
        assert_ok(run_x(model, placed, &y));
        assert_true(same_bits_anywhere(y, wanted));
        release_tensors(x, wanted, placed, y);
    }
    ab_model_release(model);
}

static void expect_refusal(ab_model *model, ab_dtype dtype, int rank, const int64_t *shape,
                           const char *text) {
    ab_tensor *x, *y = NULL;
    assert_ok(ab_tensor_create(dtype, rank, shape, &x));
    assert_fails(run_x(model, x, &y), AB_INVALID_ARGUMENT, text);
    assert_null(y);
    ab_tensor_release(x);
}

static void bad_arguments_are_named_and_leave_the_model_usable(void **state) {
    (void)state;
    ab_model *model = load_model(device, GELU, NULL);
    expect_refusal(model, AB_INT32, 2, (int64_t[]){1, 100},
                   "type: expected float32 [batch, 100], given int32");
    expect_refusal(model, AB_FLOAT32, 1, (int64_t[]){100},
                   "rank: expected float32 [batch, 100], given float32 [100]");
    expect_refusal(model, AB_FLOAT32, 2, (int64_t[]){1, 99},
                   "size: expected float32 [batch, 100], given float32 [1, 99]");

    ab_tensor *x = make_input(model, 1, 0, 0), *larger = make_input(model, 2, 0, 0), *y[2] = {NULL};
    ab_input inputs[] = {{"x", x}, {"x", x}, {"z", x}, {"x", NULL}};
    assert_fails(ab_model_run(model, NULL, 0, y, 1), AB_INVALID_ARGUMENT, "missing input 'x'");
    assert_fails(ab_model_run(model, inputs, 2, y, 1), AB_INVALID_ARGUMENT, "given twice");
    assert_fails(ab_model_run(model, inputs + 2, 1, y, 1), AB_INVALID_ARGUMENT,
                 "'z'; the model's inputs are 'x'");
    assert_fails(ab_model_run(model, inputs + 3, 1, y, 1), AB_INVALID_ARGUMENT, "NULL");
    assert_fails(ab_model_run(model, inputs, 1, y, 2), AB_INVALID_ARGUMENT, "expected 1, given 2");
    assert_fails(ab_model_run(NULL, inputs, 1, y, 1), AB_INVALID_ARGUMENT, "NULL");
    assert_fails(run_x(model, x, &larger), AB_INVALID_ARGUMENT,
                 "expected float32 [1, 100], given float32 [2, 100]");
    assert_fails(run_x(model, x, &x), AB_INVALID_ARGUMENT, "shares memory with 'x'");
    assert_ok(run_x(model, x, y));
    release_tensors(x, larger, y[0]);
    ab_model_release(model);
}

static void an_index_out_of_range_is_named_and_harms_no_later_run(void **state) {
    (void)state;
    ab_model *model = load_model(device, EMBEDDING, NULL);
    ab_tensor *larger = make_input(model, 10, 4, 1), *x = make_input(model, 9, 4, 2), *y = NULL;
    const int64_t bad[] = {VOCABULARY, -VOCABULARY - 1, INT64_MAX, INT64_MIN, (int64_t)1 << 32};
    for (size_t i = 0; i < AB_COUNT_OF(bad); i++) {
        char text[160];
        ((int64_t *)ab_tensor_data(larger))[38] = bad[i];
        snprintf(text, sizeof text, "element 38 of input 'x' is %lld, but node 'lookup' has 50 entries",
                 (long long)bad[i]);
        assert_fails(run_x(model, larger, &y), AB_INVALID_ARGUMENT, text);
    }
    assert_ok(run_x(model, x, &y)); // a GPU runs 9 rows as 10, over what the bad request left there
    assert_ok(ab_device_health(device));
    release_tensors(larger, x, y);
    ab_model_release(model);
}

static void a_plan_that_was_evicted_comes_back_with_the_same_bits(void **state) {
    (void)state;
    ab_model *model = load_model(device, BLOCK, NULL);
    ab_tensor *x = make_input(model, 1, 1, 0), *before = NULL, *after = NULL;
    assert_ok(run_x(model, x, &before));
    for (int64_t length = 2; length < AB_PLAN_CACHE_CAPACITY + 10; length++) {
        ab_tensor *longer = make_input(model, 1, length, 0), *y = NULL;
        assert_ok(run_x(model, longer, &y));
        assert_ok(run_x(model, longer, &y));
        release_tensors(longer, y);
    }
    assert_int_equal(model->replicas->instance->plans.count, AB_PLAN_CACHE_CAPACITY);
    assert_ok(run_x(model, x, &after));
    assert_true(same_bits(before, after));
    release_tensors(x, before, after);
    ab_model_release(model);
}

static void run_random_shapes(ab_model *model, int count, uint64_t *random) {
    static int64_t ids[16 * 32];
    for (int i = 0; i < count; i++) {
        int64_t shape[] = {1 + (int64_t)(7.9F * (random_unit(random) + 1)),
                           1 + (int64_t)(15.9F * (random_unit(random) + 1))};
        ab_tensor *x, *y = NULL;
        assert_ok(ab_tensor_wrap(AB_INT64, 2, shape, ids, &x));
        assert_ok(run_x(model, x, &y));
        release_tensors(x, y);
    }
}

static void random_shapes_through_a_small_plan_cache_leave_memory_level(void **state) {
    (void)state;
    enum { CAPACITY = 4, SLACK_BYTES = 100000 };
    const int shapes = runs_are_watched() ? 5000 : 100000;
    ab_device *counted;
    uint64_t random = 1;
    ab_memory_stats before = AB_MEMORY_STATS_INIT, after = AB_MEMORY_STATS_INIT;
    assert_ok(faulty_open(backend_name, NULL, &counted));
    ab_model *model = load_model(counted, EMBEDDING, NULL);
    model->replicas->instance->plans.capacity = CAPACITY;
    run_random_shapes(model, 5000, &random);
    long objects = faulty_live_objects();
    size_t heap = heap_bytes();
    ab_device_memory_stats(counted, AB_MEMORY_DEVICE, &before);
    run_random_shapes(model, shapes, &random);
    ab_device_memory_stats(counted, AB_MEMORY_DEVICE, &after);
    long growth = (long)(heap_bytes() - heap);
    print_message("%d shapes: the heap grew by %ld bytes\n", shapes, growth);
    assert_true(growth < SLACK_BYTES && after.reserved == before.reserved);
    assert_true(faulty_live_objects() <= objects + CAPACITY); // each plan may have an executable
    ab_model_release(model);
    ab_device_release(counted);
}

static void a_run_after_warmup_makes_one_call_to_the_driver(void **state) {
    (void)state;
    ab_device *counted;
    assert_ok(faulty_open(backend_name, NULL, &counted));
    ab_model *model = load_model(counted, BLOCK, NULL);
    ab_tensor *x = make_input(model, 1, 8, 0), *y = NULL;
    assert_ok(ab_model_warmup(model, &(ab_input){"x", x}, 1));
    long calls = faulty_calls();
    for (int i = 0; i < 3; i++)
        assert_ok(run_x(model, x, &y));
    assert_int_equal(faulty_calls() - calls, 3);
    release_tensors(x, y);
    ab_model_release(model);
    ab_device_release(counted);
}

static void a_model_runs_in_order_on_a_users_stream(void **state) {
    (void)state;
    ab_device *gated;
    ab_stream stream;
    assert_ok(faulty_open(backend_name, NULL, &gated));
    assert_ok(ab_stream_acquire(gated, AB_STREAM_NORMAL, AB_NO_WAIT, &stream));
    ab_model *model = load_model(gated, BLOCK, NULL);
    ab_tensor *x = make_input(model, 2, 5, 0), *once = NULL, *twice = NULL;
    assert_ok(run_x(model, x, &once));
    assert_ok(run_x(model, once, &twice));
    ab_tensor *pinned = tensor_like(x, gated, AB_MEMORY_PINNED), *a = tensor_like(x, gated, AB_MEMORY_DEVICE);
    ab_tensor *b = tensor_like(x, gated, AB_MEMORY_DEVICE);
    assert_ok(ab_tensor_copy(x, pinned));

    ab_future *first, *second;
    assert_fails(ab_model_enqueue(model, stream, &(ab_input){"x", x}, 1, &b, 1, NULL, &first),
                 AB_INVALID_ARGUMENT, "'x' must be a pinned or device tensor");
    faulty_hold_stream(stream);
    assert_ok(ab_stream_copy(stream, pinned, a));
    assert_ok(ab_model_enqueue(model, stream, &(ab_input){"x", a}, 1, &b, 1, NULL, &first));
    assert_ok(ab_model_enqueue(model, stream, &(ab_input){"x", b}, 1, &a, 1, NULL, &second));
    assert_ok(ab_stream_copy(stream, a, pinned));
    assert_false(ab_future_wait(first, AB_MILLISECONDS(5)) || ab_future_cancel(first));
    ab_future_release(first);
    release_tensors(a, b);
    ab_model_release(model);
    faulty_resume(gated);
    assert_ok(ab_stream_synchronize(stream, AB_FOREVER));
    assert_ok(ab_future_status(second));
    assert_true(same_bits(pinned, twice));
    ab_future_release(second);
    release_tensors(x, once, twice, pinned);
    assert_ok(ab_stream_release(stream));
    ab_device_release(gated);
}

static void outputs_made_on_a_stream_can_be_used_at_once(void **state) {
    (void)state;
    ab_stream stream;
    ab_future *first, *second;
    ab_submit_options options = {.size = sizeof options, .output_memory = AB_MEMORY_DEVICE};
    assert_ok(ab_stream_default(device, &stream));
    ab_model *model = load_model(device, BLOCK, NULL);
    ab_tensor *x = make_input(model, 2, 8, 0), *once = NULL, *twice = NULL;
    assert_ok(run_x(model, x, &once));
    assert_ok(run_x(model, once, &twice));
    ab_tensor *resident = tensor_like(x, device, AB_MEMORY_DEVICE);
    assert_ok(ab_tensor_copy(x, resident));

    assert_fails(ab_model_enqueue(model, stream, &(ab_input){"x", resident}, 1, NULL, 0, NULL, &first),
                 AB_INVALID_ARGUMENT, "must be a pinned or device tensor");
    assert_ok(ab_model_enqueue(model, stream, &(ab_input){"x", resident}, 1, NULL, 0, &options, &first));
    ab_input between = {"x", ab_future_output(first, 0)};
    assert_ok(ab_model_enqueue(model, stream, &between, 1, NULL, 0, &options, &second));
    assert_false(ab_future_queued(second));
    assert_ok(ab_stream_copy(stream, ab_future_output(second, 0), x));
    ab_future_release(first);
    ab_future_release(second);
    assert_ok(ab_stream_synchronize(stream, AB_FOREVER));
    assert_true(same_bits(x, twice));
    release_tensors(x, once, twice, resident);
    ab_model_release(model);
}

static void a_submission_may_run_here_and_make_its_outputs_anywhere(void **state) {
    (void)state;
    ab_future *future;
    ab_model *model = load_model(device, LINEAR, NULL);
    ab_tensor *x = make_input(model, 3, 0, 0), *y = NULL;
    assert_ok(run_x(model, x, &y));
    ab_tensor *fetched = tensor_like(y, device, AB_MEMORY_HOST);
    ab_submit_options options = {.size = sizeof options, .run_here = true};
    for (; options.output_memory <= AB_MEMORY_DEVICE; options.output_memory++) {
        assert_ok(submit_x(model, x, &options, &future));
        assert_true(ab_future_wait(future, AB_NO_WAIT));
        assert_int_equal(ab_tensor_memory(ab_future_output(future, 0)), options.output_memory);
        assert_ok(ab_tensor_copy(ab_future_output(future, 0), fetched));
        assert_true(same_bits(fetched, y));
        ab_future_release(future);
    }
    assert_fails(submit_x(model, x, &options, &future), AB_INVALID_ARGUMENT, "`output_memory`");
    options = (ab_submit_options){.size = sizeof options, .run_here = true, .start_within = 1};
    assert_fails(submit_x(model, x, &options, &future), AB_INVALID_ARGUMENT, "`start_within`");
    options = (ab_submit_options){.size = sizeof options, .reserved[1] = 1};
    assert_fails(submit_x(model, x, &options, &future), AB_UNSUPPORTED, "newer");
    release_tensors(x, y, fetched);
    ab_model_release(model);
}

static void a_bad_index_on_a_stream_reaches_the_future(void **state) {
    (void)state;
    ab_stream stream;
    ab_future *future;
    assert_ok(ab_stream_default(device, &stream));
    ab_model *model = load_model(device, EMBEDDING, NULL);
    ab_tensor *x = make_input(model, 2, 4, 0), *y = NULL;
    assert_ok(run_x(model, x, &y));
    ((int64_t *)ab_tensor_data(x))[5] = VOCABULARY;
    ab_tensor *in = tensor_like(x, device, AB_MEMORY_DEVICE), *out = tensor_like(y, device, AB_MEMORY_DEVICE);
    assert_ok(ab_tensor_copy(x, in));
    assert_ok(ab_model_enqueue(model, stream, &(ab_input){"x", in}, 1, &out, 1, NULL, &future));
    assert_fails(ab_future_status(future), AB_INVALID_ARGUMENT, "index out of range in node 'lookup'");
    assert_ok(ab_stream_synchronize(stream, AB_FOREVER));
    ab_future_release(future);
    release_tensors(x, y, in, out);
    ab_model_release(model);
}

static void a_model_runs_while_the_user_holds_every_stream(void **state) {
    (void)state;
    ab_stream streams[32];
    size_t held = 0;
    while (held < 32 && ab_stream_acquire(device, AB_STREAM_NORMAL, AB_NO_WAIT, &streams[held]) == AB_OK)
        held++;
    assert_int_equal(held, 31);
    ab_model *model = load_model(device, BLOCK, NULL);
    ab_tensor *x = make_input(model, 1, 8, 0), *y = NULL;
    assert_ok(run_x(model, x, &y));
    release_tensors(x, y);
    ab_model_release(model);
    while (held > 0)
        assert_ok(ab_stream_release(streams[--held]));
}

static bool read_flag(void *flag) {
    return *(const bool *)flag;
}

static void loading_and_warming_up_can_be_interrupted(void **state) {
    (void)state;
    bool stop = true;
    ab_model_options options = {.size = sizeof options, .interrupt = {read_flag, &stop}};
    onnx_message file = model_bytes(BLOCK);
    ab_model *model;
    assert_fails(ab_model_load_memory(device, file.bytes, file.size, &options, &model), AB_CANCELLED,
                 "interrupted");
    assert_null(model);
    free(file.bytes);
    stop = false;
    model = load_model(device, BLOCK, &options);
    ab_input input = {"x", make_input(model, 1, 8, 0)};
    stop = true;
    assert_fails(ab_model_warmup_interruptible(model, &input, 1, options.interrupt), AB_CANCELLED,
                 "interrupted");
    assert_ok(ab_model_warmup(model, &input, 1));
    ab_tensor_release(input.tensor);
    ab_model_release(model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_linear_layer_matches_arithmetic_at_sizes_between_buckets),
        cmocka_unit_test(tensors_may_be_in_any_memory),
        cmocka_unit_test(bad_arguments_are_named_and_leave_the_model_usable),
        cmocka_unit_test(an_index_out_of_range_is_named_and_harms_no_later_run),
        cmocka_unit_test(a_plan_that_was_evicted_comes_back_with_the_same_bits),
        cmocka_unit_test(random_shapes_through_a_small_plan_cache_leave_memory_level),
        cmocka_unit_test(a_run_after_warmup_makes_one_call_to_the_driver),
        cmocka_unit_test(a_model_runs_in_order_on_a_users_stream),
        cmocka_unit_test(outputs_made_on_a_stream_can_be_used_at_once),
        cmocka_unit_test(a_submission_may_run_here_and_make_its_outputs_anywhere),
        cmocka_unit_test(a_bad_index_on_a_stream_reaches_the_future),
        cmocka_unit_test(a_model_runs_while_the_user_holds_every_stream),
        cmocka_unit_test(loading_and_warming_up_can_be_interrupted),
    };
    int refusal = choose_backend(argc, argv);
    return refusal ? refusal : cmocka_run_group_tests(tests, open_device, close_device);
}

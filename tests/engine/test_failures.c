// Fail the Nth host allocation, thread start or back-end call, for every N, once and from then on.
#include "testing.h"

#include "base/alloc.h"
#include "device/faulty_backend.h"
#include "engine/models.h"

// One life of a model. A stage that fails is tried again with the faults off, and must then work.
typedef struct life {
    onnx_message file;
    ab_tensor *x, *wanted;
    ab_device *device;
    ab_model *model;
    ab_tensor *in, *out;
    ab_future *enqueued;
    int accepted;
    atomic_int callbacks; // release and acquire order the last callback before the end of this struct
} life;

static ab_status load(life *l) {
    ab_model_options options = {.size = sizeof options,
                                .reproducible = true,
                                .max_batch = 6,
                                .pad = &(ab_pad){"x", 0},
                                .pad_count = ab_tensor_dtype(l->x) == AB_INT64};
    return ab_model_load_memory(l->device, l->file.bytes, l->file.size, &options, &l->model);
}

static ab_status run(life *l) {
    ab_tensor *y = NULL;
    ab_status status = run_x(l->model, l->x, &y);
    assert_true(status == AB_OK ? same_bits(y, l->wanted) : y == NULL);
    ab_tensor_release(y);
    return status;
}

static ab_status warm(life *l) {
    return ab_model_warmup(l->model, &(ab_input){"x", l->x}, 1);
}

static void count_callback(ab_future *future, void *context) {
    (void)future;
    atomic_fetch_add_explicit(&((life *)context)->callbacks, 1, memory_order_release);
}

static ab_status submit_several(life *l) {
    ab_submit_options options = {.size = sizeof options, .callback = count_callback, .context = l};
    ab_future *futures[3] = {NULL};
    ab_status status = AB_OK;
    for (size_t i = 0; i < AB_COUNT_OF(futures) && status == AB_OK; i++)
        status = submit_x(l->model, l->x, &options, &futures[i]);
    for (size_t i = 0; i < AB_COUNT_OF(futures) && futures[i]; i++) {
        l->accepted++;
        ab_status outcome = ab_future_status(futures[i]);
        assert_true(outcome != AB_OK || same_bits(ab_future_output(futures[i], 0), l->wanted));
        status = outcome != AB_OK ? outcome : status;
        ab_future_release(futures[i]);
    }
    return status;
}

static ab_status create_pinned(life *l, const ab_tensor *like, ab_tensor **tensor) {
    return *tensor ? AB_OK
                   : ab_tensor_create_on(l->device, AB_MEMORY_PINNED, ab_tensor_dtype(like),
                                         ab_tensor_rank(like), ab_tensor_shape(like), tensor);
}

// Only enqueues: a stream's callback outwaits a failing driver, so the future is read with the faults off.
static ab_status enqueue(life *l) {
    ab_stream stream;
    AB_TRY(ab_stream_default(l->device, &stream));
    AB_TRY(create_pinned(l, l->x, &l->in));
    AB_TRY(create_pinned(l, l->wanted, &l->out));
    memcpy(ab_tensor_data(l->in), ab_tensor_data(l->x), ab_tensor_bytes(l->x));
    return ab_model_enqueue(l->model, stream, &(ab_input){"x", l->in}, 1, &l->out, 1, NULL, &l->enqueued);
}

static ab_status open_device(life *l) {
    return faulty_open(backend_name, &(ab_device_options){.size = sizeof(ab_device_options), .lanes = 2},
                       &l->device);
}

// Returns whether the fault came at all.
static bool live(life *l, long nth, bool persistent) {
    ab_status (*const stages[])(life *) = {open_device, load, run, run, warm, submit_several, enqueue};
    ab_fault_arm(nth, persistent);
    for (size_t i = 0; i < AB_COUNT_OF(stages); i++) {
        ab_error_set("%s", "");
        if (stages[i](l) == AB_OK)
            continue;
        require(ab_fault_fired() && *ab_error_message(), "fault %ld, stage %zu: %s", nth, i,
                ab_error_message());
        ab_fault_arm(0, false);
        require(stages[i](l) == AB_OK, "after fault %ld, stage %zu: %s", nth, i, ab_error_message());
    }
    bool fired = ab_fault_fired();
    ab_fault_arm(0, false);
    assert_ok(ab_future_status(l->enqueued));
    assert_true(same_bits(l->out, l->wanted));

    ab_fault_arm(1, true); // releasing must do without
    ab_future_release(l->enqueued);
    release_tensors(l->in, l->out);
    ab_model_release(l->model);
    ab_device_release(l->device);
    for (ab_time deadline = ab_clock_after(AB_MILLISECONDS(30000)); faulty_live_objects() > 0;
         ab_clock_sleep(50000))
        require(ab_clock_now() < deadline, "fault %ld left %ld objects in the driver", nth,
                faulty_live_objects());
    ab_fault_arm(0, false);
    assert_int_equal(atomic_load_explicit(&l->callbacks, memory_order_acquire), l->accepted);
    return fired;
}

static void sweep(model_kind kind, bool persistent) {
    ab_device *device; // also keeps a GPU's context alive between lives
    assert_ok(ab_device_open(backend_name, NULL, &device));
    ab_model *model =
        load_model(device, kind, &(ab_model_options){.size = sizeof(ab_model_options), .reproducible = true});
    onnx_message file = model_bytes(kind);
    ab_tensor *x = make_input(model, 2, 5, 0), *wanted = NULL;
    assert_ok(run_x(model, x, &wanted));
    long nth = 1;
    while (live(&(life){.file = file, .x = x, .wanted = wanted}, nth, persistent))
        nth++;
    print_message("%s: %ld fault points\n", model_name(kind), nth - 1);
    assert_true(nth > 50);
    free(file.bytes);
    release_tensors(x, wanted);
    ab_model_release(model);
    ab_device_release(device);
}

static void any_one_failure_is_survived(void **state) {
    (void)state;
    sweep(BLOCK, false);
    sweep(EMBEDDING, false);
}

static void failures_from_any_point_on_are_survived(void **state) {
    (void)state;
    sweep(BLOCK, true);
    sweep(CONV, true);
}

static void a_request_past_the_memory_limit_fails_and_the_next_works(void **state) {
    (void)state;
    ab_device *device;
    assert_ok(ab_device_open(backend_name,
                             &(ab_device_options){.size = sizeof(ab_device_options), .memory_limit = 4 << 20},
                             &device));
    ab_model *model = load_model(device, BLOCK, NULL);
    ab_tensor *large = make_input(model, 4096, 16, 0), *small = make_input(model, 1, 16, 0), *y = NULL;
    assert_fails(run_x(model, large, &y), AB_OUT_OF_MEMORY, "memory_limit");
    assert_ok(run_x(model, small, &y));
    release_tensors(large, small, y);
    ab_model_release(model);
    ab_device_release(device);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_one_failure_is_survived),
        cmocka_unit_test(failures_from_any_point_on_are_survived),
        cmocka_unit_test(a_request_past_the_memory_limit_fails_and_the_next_works),
    };
    int refusal = choose_backend(argc, argv);
    return refusal ? refusal : cmocka_run_group_tests(tests, NULL, NULL);
}

// Who may have which lane, and when a lane gives its memory back.
#include "testing.h"

#include "engine/api/model.h"
#include "engine/gate.h"

enum { MOST_REQUESTS = 32, SLICE_BYTES = 64 << 10, LONG = 512, GROWN_BYTES = sizeof(float[LONG][LONG]) };

// Requests whose launches all stop at the gate.
typedef struct crowd {
    ab_device *device;
    ab_tensor *x;
    size_t count;
    ab_future *futures[MOST_REQUESTS];
} crowd;

// The thread limit keeps the number of the CPU's lanes small.
static crowd open_crowd(int lanes) {
    crowd c = {.device = gate_open((ab_device_options){.threads = 2, .lanes = lanes})};
    assert_true(c.device->lane_count + 2 <= MOST_REQUESTS);
    gate_hold(1, MOST_REQUESTS);
    return c;
}

// Its requests never merge, so each needs a lane.
static ab_model *load_unmerged(crowd *c) {
    ab_model *model = load_model(c->device, LINEAR,
                                 &(ab_model_options){.size = sizeof(ab_model_options), .no_batching = true});
    if (!c->x)
        c->x = make_input(model, 2, 0, 0);
    return model;
}

static ab_future *add(crowd *c, ab_model *model) {
    assert_ok(submit_x(model, c->x, NULL, &c->futures[c->count]));
    return c->futures[c->count++];
}

static ab_future *add_to_new_model(crowd *c) {
    ab_model *model = load_unmerged(c);
    ab_future *future = add(c, model);
    ab_model_release(model);
    return future;
}

// Takes every ordinary lane, and returns one more request, which has to wait.
static ab_future *hog_lanes(crowd *c) {
    ab_model *hog = load_unmerged(c);
    for (int i = 0; i < c->device->info.lanes; i++)
        add(c, hog);
    gate_await(c->device->info.lanes);
    ab_future *waiting = add(c, hog);
    ab_model_release(hog);
    return waiting;
}

static void close_crowd(crowd *c) {
    gate_release();
    for (size_t i = 0; i < c->count; i++) {
        assert_ok(ab_future_status(c->futures[i]));
        ab_future_release(c->futures[i]);
    }
    ab_tensor_release(c->x);
    ab_device_release(c->device);
}

static void an_idle_model_runs_while_another_holds_every_ordinary_lane(void **state) {
    (void)state;
    crowd c = open_crowd(0);
    gate_hold(1, c.device->info.lanes);
    ab_future *waiting = hog_lanes(&c);
    ab_model *idle = load_unmerged(&c);
    for (int i = 0; i < 2 * c.device->lane_count; i++) {
        ab_tensor *y = NULL;
        assert_ok(run_x(idle, c.x, &y));
        ab_tensor_release(y);
    }
    assert_true(ab_future_wait(add(&c, idle), PATIENCE));
    assert_true(ab_future_queued(waiting));
    ab_model_release(idle);
    close_crowd(&c);
}

static void a_model_gets_one_spare_lane_and_there_are_four(void **state) {
    (void)state;
    crowd c = open_crowd(0);
    int lanes = c.device->info.lanes;
    ab_future *waiting = hog_lanes(&c);
    ab_model *eager = load_unmerged(&c);
    add(&c, eager);
    gate_await(lanes + 1);
    ab_future *second = add(&c, eager);
    for (int spare = 2; spare <= 4; spare++) {
        ab_future *future = add_to_new_model(&c);
        gate_await(lanes + spare);
        assert_false(ab_future_queued(future));
    }
    ab_future *fifth = add_to_new_model(&c);
    assert_false(ab_future_wait(fifth, AB_MILLISECONDS(5)));
    assert_true(ab_future_queued(waiting) && ab_future_queued(second) && ab_future_queued(fifth));
    ab_model_release(eager);
    close_crowd(&c);
}

// The requests are all queued before a worker has taken the first, when no lane looks busy yet.
static void a_burst_to_many_models_reaches_the_spare_lanes(void **state) {
    (void)state;
    crowd c = open_crowd(0);
    ab_model *models[MOST_REQUESTS];
    int count = c.device->lane_count;
    for (int i = 0; i < count; i++)
        models[i] = load_unmerged(&c);
    for (int i = 0; i < count; i++)
        add(&c, models[i]);
    gate_await(count);
    for (int i = 0; i < count; i++)
        ab_model_release(models[i]);
    close_crowd(&c);
}

static void a_device_whose_lanes_are_set_has_no_spare_ones(void **state) {
    (void)state;
    crowd c = open_crowd(2);
    assert_int_equal(c.device->lane_count, 2);
    hog_lanes(&c);
    ab_future *future = add_to_new_model(&c);
    assert_false(ab_future_wait(future, AB_MILLISECONDS(5)));
    assert_true(ab_future_queued(future));
    close_crowd(&c);
}

// A model on a device with one lane and small slices, so that one long row grows the lane far past them.
static ab_model *load_pairwise(void) {
    ab_device *device = gate_open((ab_device_options){.lanes = 1});
    set_slice_bytes(device, SLICE_BYTES);
    ab_model *model = load_model(device, PAIRWISE, NULL);
    ab_device_release(device);
    return model;
}

static void run_length(ab_model *model, int64_t length) {
    ab_tensor *x = make_input(model, 1, length, 0), *y = NULL;
    assert_ok(run_x(model, x, &y));
    release_tensors(x, y);
}

static bool is_grown(ab_device *device) {
    return memory_stats_of(device, AB_MEMORY_DEVICE).reserved >= GROWN_BYTES;
}

// With a model, small requests to it keep the lane in use meanwhile.
static void await_shrinking(ab_device *device, ab_model *busy) {
    assert_true(memory_stats_of(device, AB_MEMORY_DEVICE).peak_reserved >= GROWN_BYTES);
    for (ab_time deadline = ab_clock_after(PATIENCE); is_grown(device); ab_clock_sleep(AB_MILLISECONDS(5))) {
        require(ab_clock_now() < deadline, "the lane has kept its memory");
        if (busy)
            run_length(busy, 4);
    }
}

static bool will_shrink(const ab_model *model) {
    ab_mutex_lock(&model->replicas->scheduler->lock);
    bool will = model->replicas->scheduler->slots[0].shrink_at != AB_NEVER;
    ab_mutex_unlock(&model->replicas->scheduler->lock);
    return will;
}

// Its executables were made for the memory that has gone.
static void a_lane_that_a_large_request_grew_shrinks_whether_idle_or_busy(void **state) {
    (void)state;
    ab_model *model = load_pairwise();
    ab_tensor *x = make_input(model, 1, LONG, 1), *first = NULL;
    assert_ok(run_x(model, x, &first));
    for (int is_busy = 0; is_busy < 2; is_busy++) {
        run_length(model, LONG);
        await_shrinking(ab_model_device(model), is_busy ? model : NULL);
        ab_tensor *again = NULL;
        assert_ok(run_x(model, x, &again));
        assert_true(same_bits(again, first));
        ab_tensor_release(again);
    }
    release_tensors(x, first);
    ab_model_release(model);
}

static void a_lane_keeps_what_ordinary_batches_or_a_living_models_warmup_need(void **state) {
    (void)state;
    ab_model *model = load_pairwise();
    ab_device *device = ab_model_device(model);
    ab_device_retain(device);
    run_length(model, 32);
    assert_false(will_shrink(model));
    ab_tensor *x = make_input(model, 1, LONG, 0);
    assert_ok(ab_model_warmup(model, &(ab_input){"x", x}, 1));
    run_length(model, LONG);
    run_length(model, 4);
    assert_true(is_grown(device) && !will_shrink(model));
    ab_model_release(model);
    await_shrinking(device, NULL);
    ab_tensor_release(x);
    ab_device_release(device);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_idle_model_runs_while_another_holds_every_ordinary_lane),
        cmocka_unit_test(a_model_gets_one_spare_lane_and_there_are_four),
        cmocka_unit_test(a_burst_to_many_models_reaches_the_spare_lanes),
        cmocka_unit_test(a_device_whose_lanes_are_set_has_no_spare_ones),
        cmocka_unit_test(a_lane_that_a_large_request_grew_shrinks_whether_idle_or_busy),
        cmocka_unit_test(a_lane_keeps_what_ordinary_batches_or_a_living_models_warmup_need),
    };
    return RUN_GATED(tests, argc, argv);
}

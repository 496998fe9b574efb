// Fails the Nth host allocation, thread start or back-end call in the life of a state, for every N: once from
// a cold start, and from then on when warm. A call that fails is made again with the faults off. It must then
// give the right answer, which shows that the state was left as it was.
#include "testing.h"

#include <limits.h>

#include "base/alloc.h"
#include "device/support.h"
#include "engine/stateful.h"

enum { PROMPT, BRANCH, FIRST, SECOND, BY_HAND, TURNS };

// The inputs, and what the twin has made of them. The copy takes the BRANCH, and the original all the rest.
typedef struct script {
    dialogue start, end;
    ab_tensor *x[TURNS], *y[TURNS];
} script;

static script write_script(const stateful *models) {
    static const int64_t lengths[TURNS] = {15, 2, 1, 1, 1};
    script s = {.start = dialogue_open(models, 1, 0), .end = dialogue_open(models, 1, 0)};
    for (int turn = 0; turn < TURNS; turn++) {
        dialogue aside = dialogue_copy(&s.end, 0);
        s.x[turn] = make_input(models->model, 1, lengths[turn], turn == SECOND ? FIRST : (uint64_t)turn);
        s.y[turn] = dialogue_advance(turn == BRANCH || turn == BY_HAND ? &aside : &s.end, s.x[turn]);
        dialogue_close(&aside);
    }
    return s;
}

typedef struct life {
    const script *script;
    stateful models;
    dialogue d, copy; // they borrow the script's pasts
    int succeeded;    // of the two steps that are submitted
} life;

static ab_status create(life *l) {
    return ab_model_new_state(l->models.model, &l->d.state);
}

static ab_status take_turn(const life *l, dialogue *d, int turn) {
    ab_tensor *y;
    AB_TRY(dialogue_run(d, l->script->x[turn], &y));
    require_close(&l->models, y, l->script->y[turn]);
    ab_tensor_release(y);
    d->first_given = MOST_PASTS;
    return AB_OK;
}

static ab_status prompt(life *l) {
    return take_turn(l, &l->d, PROMPT);
}

static ab_status copy(life *l) {
    l->copy = l->d;
    return ab_state_copy(l->d.state, &l->copy.state);
}

static ab_status branch(life *l) {
    return take_turn(l, &l->copy, BRANCH);
}

// Both steps have one input, so whichever succeeds first has the FIRST result. The second is usually blocked.
static ab_status submit_two(life *l) {
    ab_future *futures[2] = {NULL};
    ab_status status = AB_OK;
    for (int i = 0; i < 2 - l->succeeded && status == AB_OK; i++)
        status = dialogue_submit(&l->d, l->script->x[FIRST], (ab_submit_options){0}, &futures[i]);
    for (int i = 0; i < 2 && futures[i]; i++) {
        ab_status outcome = ab_future_status(futures[i]);
        if (outcome == AB_OK)
            require_close(&l->models, ab_future_output(futures[i], 0), l->script->y[FIRST + l->succeeded++]);
        status = outcome != AB_OK ? outcome : status;
        ab_future_release(futures[i]);
    }
    return status;
}

static ab_status read_out(life *l) {
    ab_tensor *held[MOST_PASTS];
    size_t count = ab_state_count(l->d.state);
    ab_status status = ab_state_read(l->d.state, held, count);
    for (size_t i = 0; i < count; i++)
        if (status == AB_OK)
            require_close(&l->models, held[i], l->script->end.pasts[i]);
        else
            assert_null(held[i]);
    release_each(held, count);
    return status;
}

static ab_status pass_by_hand(life *l) {
    ab_input inputs[1 + MOST_PASTS];
    ab_tensor *outputs[1 + MOST_PASTS] = {NULL};
    size_t count = dialogue_inputs(&l->script->end, l->script->x[BY_HAND], 0, inputs);
    AB_TRY(ab_model_run(l->models.model, inputs, count, outputs, ab_model_output_count(l->models.model)));
    require_close(&l->models, outputs[0], l->script->y[BY_HAND]);
    release_each(outputs, AB_COUNT_OF(outputs));
    return AB_OK;
}

static ab_status reset(life *l) {
    return ab_state_reset(l->d.state);
}

// Returns whether the fault came at all.
static bool live(life *l, long nth, bool persistent) {
    ab_status (*const stages[])(life *) = {create,     prompt,   copy,         branch,
                                           submit_two, read_out, pass_by_hand, reset};
    l->d = l->script->start;
    l->d.models = &l->models;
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
    ab_fault_arm(1, true); // releasing must do without
    ab_state_release(l->d.state);
    ab_state_release(l->copy.state);
    ab_fault_arm(0, false);
    assert_int_equal(
        atomic_load_explicit(&ab_model_device(l->models.model)->page_bytes, memory_order_relaxed), 0);
    return fired;
}

static ab_status load(ab_device *device, onnx_message file, ab_model **model) {
    return ab_model_load_memory(device, file.bytes, file.size, NULL, model);
}

static ab_device *open_device(bool is_mock) {
    ab_device *device = is_mock ? open_gpu(0) : NULL;
    if (!device)
        assert_ok(faulty_open(backend_name, NULL, &device));
    return device;
}

// Each life has a new device and a new model, which have yet to make their threads, buffers and plans.
static long sweep_from_cold(const script *s, stateful models, stateful_kind kind, bool is_on_mock) {
    onnx_message file = stateful_bytes(kind);
    long nth = 0;
    for (bool fired = true; fired; ab_model_release(models.model)) {
        ab_device *device = open_device(is_on_mock);
        assert_ok(load(device, file, &models.model));
        ab_device_release(device);
        fired = live(&(life){s, .models = models}, ++nth, false);
    }
    free(file.bytes);
    return nth - 1;
}

// The first life makes all of those. Later ones find their pages in the allocator's cache.
static long sweep_when_warm(const script *s, stateful models) {
    live(&(life){s, .models = models}, LONG_MAX, false);
    long nth = 1;
    while (live(&(life){s, .models = models}, nth, true))
        nth++;
    return nth - 1;
}

// Starting from cold takes long, unless the model is on the CPU and nothing watches it.
static void sweep(stateful_kind kind, bool is_on_mock) {
    ab_device *device = open_device(is_on_mock);
    stateful models = stateful_load(device, kind, (ab_model_options){0});
    ab_device_release(device);
    script s = write_script(&models);
    long warm = sweep_when_warm(&s, models);
    long cold = gpu_is_mock() && !runs_are_watched() ? sweep_from_cold(&s, models, kind, is_on_mock) : 0;
    print_message("%ld fault points when warm, and %ld from cold\n", warm, cold);
    assert_true(warm > 30);
    release_each(s.x, TURNS);
    release_each(s.y, TURNS);
    dialogue_close(&s.start);
    dialogue_close(&s.end);
    stateful_release(&models);
}

static void a_recurrent_state_survives_any_failure(void **state) {
    (void)state;
    sweep(RECURRENT, false);
}

static void a_kv_cache_survives_any_failure(void **state) {
    (void)state;
    sweep(TRANSLATOR, false);
}

// The casts and the host's copies of pages can fail too.
static void so_it_does_in_memory_that_the_host_cannot_see(void **state) {
    (void)state;
    if (!gpu_is_mock() || runs_are_watched()) // the mock plans each kernel anew, which a sanitizer makes slow
        skip();
    sweep(HALF_DECODER, true);
}

// A load that succeeds must not have given up on paging for want of memory.
static void loading_a_decoder_survives_any_failure(void **state) {
    (void)state;
    ab_device *device;
    assert_ok(ab_device_open(backend_name, NULL, &device));
    onnx_message file = stateful_bytes(SHALLOW_DECODER);
    ab_model *usual;
    assert_ok(load(device, file, &usual));
    long nth = 0;
    for (bool fired = true; fired;) {
        ab_model *model;
        ab_error_set("%s", "");
        ab_fault_arm(++nth, false);
        ab_status status = load(device, file, &model);
        fired = ab_fault_fired();
        ab_fault_arm(0, false);
        require(status == AB_OK ? is_paged(model) == is_paged(usual) : fired && *ab_error_message(),
                "fault %ld: %s", nth, ab_error_message());
        ab_model_release(model);
    }
    print_message("%ld fault points\n", nth - 1);
    assert_true(nth > 50);
    free(file.bytes);
    ab_model_release(usual);
    ab_device_release(device);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        LEAKLESS_TEST(a_recurrent_state_survives_any_failure),
        LEAKLESS_TEST(a_kv_cache_survives_any_failure),
        LEAKLESS_TEST(so_it_does_in_memory_that_the_host_cannot_see),
        LEAKLESS_TEST(loading_a_decoder_survives_any_failure),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}

// States give what passing the past by hand gives, and take the memory that their tokens need.
#include "testing.h"

#include <math.h>

#include "device/support.h"
#include "engine/api/model.h"
#include "engine/gated_steps.h"
#include "primitives/page_table.h"

enum { PAGE_BYTES = AB_PAGE_ROWS * DECODER_TOKEN_BYTES };

static size_t bytes_in_use(const stateful *models) {
    ab_memory_stats stats = memory_stats_of(ab_model_device(models->model), AB_MEMORY_DEVICE);
    return stats.reserved - stats.cached;
}

// Right answers.

// The steps end within a page, at its end and just past it, and one spans three pages.
static void converse(stateful_kind kind, ab_model_options options, int64_t rows) {
    static const int64_t lengths[] = {5, 1, 9, 1, 1, 35, 1};
    stateful models = load_gated_with(kind, options, 0);
    if (gpu_is_mock() && options.dtype == AB_DTYPE_NONE)
        require(is_paged(models.model) == (kind >= DECODER), "%s", ab_model_report(models.model));
    dialogue d = dialogue_open(&models, rows, kind);
    for (int64_t i = 0, total = 0; i < (int64_t)AB_COUNT_OF(lengths); i++) {
        dialogue_step(&d, lengths[i]);
        assert_int_equal(ab_state_length(d.state), kind >= HISTORY ? total += lengths[i] : 0);
    }
    dialogue_check(&d);
    dialogue_close(&d);
    stateful_release(&models);
}

static void steps_equal_passing_the_past_by_hand(void **state) {
    (void)state;
    for (stateful_kind kind = 0; kind < STATEFUL_KINDS; kind++) {
        converse(kind, (ab_model_options){.no_batching = kind % 2}, 3);
        if (!runs_are_watched())
            converse(kind, (ab_model_options){0}, 1);
    }
    converse(TRANSLATOR, (ab_model_options){.dtype = AB_FLOAT16}, 2);
}

// Such a request runs as tokens too, on the caller's own tensors wherever the device can reach them.
static void pass_by_hand(dialogue *d, int64_t length, ab_memory memory) {
    ab_model *model = d->models->model;
    ab_tensor *x = dialogue_input(d, length), *pasts[MOST_PASTS] = {NULL};
    ab_input inputs[1 + MOST_PASTS];
    size_t count = dialogue_inputs(d, x, 0, inputs);
    for (size_t i = 1; i < count; i++)
        inputs[i].tensor = pasts[i - 1] = copy_to(ab_model_device(model), memory, inputs[i].tensor);
    ab_submit_options options = {.size = sizeof options, .output_memory = memory};
    ab_future *future;
    const atomic_size_t *page_bytes = &ab_model_device(model)->page_bytes;
    size_t before = atomic_load_explicit(page_bytes, memory_order_relaxed);
    assert_ok(ab_model_submit(model, inputs, count, NULL, 0, &options, &future));
    assert_ok(ab_future_status(future));
    assert_int_equal(atomic_load_explicit(page_bytes, memory_order_relaxed), before); // the future keeps none
    dialogue_expect(d, x, ab_future_output(future, 0));
    for (size_t i = 1; i < ab_model_output_count(model); i++)
        require_close(d->models, ab_future_output(future, i), d->pasts[i - 1]);
    release_each(pasts, MOST_PASTS);
    step_drop((step){x, future});
}

static void a_decoder_takes_its_past_as_tensors_too(void **state) {
    (void)state;
    for (stateful_kind kind = HALF_DECODER; kind <= TRANSLATOR; kind++) {
        stateful models = load_gated(kind);
        dialogue d = dialogue_open(&models, 2, 0);
        for (ab_memory memory = AB_MEMORY_HOST; memory <= AB_MEMORY_DEVICE; memory++) {
            pass_by_hand(&d, 7, memory);
            pass_by_hand(&d, 1, memory);
            pass_by_hand(&d, 20, memory);
        }
        dialogue_close(&d);
        stateful_release(&models);
    }
}

// What a step is given replaces what the state held, and the caller may change it afterwards.
static void a_state_is_read_given_and_reset(void **state) {
    (void)state;
    for (stateful_kind kind = 0; kind < STATEFUL_KINDS; kind++) {
        stateful models = load_gated(kind);
        dialogue d = dialogue_open(&models, 2, 0), resumed = dialogue_open(&models, 1, 1);
        size_t count = ab_state_count(d.state);
        dialogue_step(&d, 18);
        dialogue_step(&resumed, 3);
        release_each(resumed.pasts, count);
        assert_ok(ab_state_read(d.state, resumed.pasts, count));
        ab_tensor *x = dialogue_input(&d, 1), *y;
        resumed.first_given = 0;
        assert_ok(dialogue_run(&resumed, x, &y));
        dialogue_expect(&d, x, y);
        for (size_t i = 0; i < count; i++)
            memset(ab_tensor_data(resumed.pasts[i]), 0xFF, ab_tensor_bytes(resumed.pasts[i]));
        ab_state *behind = d.state;
        d.state = resumed.state;
        dialogue_step(&d, 1);
        dialogue_check(&d);

        dialogue fresh = dialogue_open(&models, 3, 2);
        resumed.state = fresh.state;
        fresh.state = behind;
        assert_ok(ab_state_reset(fresh.state));
        ab_tensor *held[MOST_PASTS];
        assert_ok(ab_state_read(fresh.state, held, count));
        assert_true(ab_state_length(fresh.state) == 0 && !held[0] && !held[count - 1]);
        dialogue_step(&fresh, 2);
        assert_int_equal(ab_state_length(fresh.state), kind >= HISTORY ? 2 : 0);
        release_tensors(x, y);
        dialogue_close(&d);
        dialogue_close(&resumed);
        dialogue_close(&fresh);
        stateful_release(&models);
    }
}

// The second model has only the first layer, so its pages are laid out in another way.
static void another_model_continues_a_state(void **state) {
    (void)state;
    stateful deep = load_gated(DECODER),
             shallow = stateful_load(ab_model_device(deep.model), SHALLOW_DECODER, (ab_model_options){0});
    dialogue d = dialogue_open(&deep, 2, 0);
    dialogue_step(&d, 19);
    stateful_release(&deep);
    d.models = &shallow;
    dialogue_step(&d, 1);
    dialogue_step(&d, 14);
    dialogue_check(&d);
    dialogue_close(&d);
    stateful_release(&shallow);
}

static void copies_go_their_own_ways(void **state) {
    (void)state;
    static const stateful_kind kinds[] = {RECURRENT, HISTORY, TRANSLATOR};
    for (size_t i = 0; i < AB_COUNT_OF(kinds); i++) {
        stateful models = load_gated(kinds[i]);
        dialogue d = dialogue_open(&models, 2, 0);
        // The first copy is of a new state, the second of one whose pages are full, and the third of neither.
        for (uint64_t round = 1; round <= 3; round++) {
            dialogue copy = dialogue_copy(&d, round);
            assert_int_equal(ab_state_length(copy.state), ab_state_length(d.state));
            for (int turn = 0; turn < 2; turn++) {
                dialogue_step(&d, 3);
                dialogue_step(&copy, round == 1 ? AB_PAGE_ROWS / 2 : 2);
            }
            dialogue_check(&d);
            dialogue_close(&d);
            d = copy;
        }
        dialogue_check(&d);
        dialogue_close(&d);
        stateful_release(&models);
    }
}

static void misuse_is_refused(void **state) {
    (void)state;
    stateful elsewhere = load_gated(RECURRENT), models = load_gated(RECURRENT);
    ab_device *device = ab_model_device(models.model);
    stateful translator = stateful_load(device, TRANSLATOR, (ab_model_options){0});
    ab_model *stateless = load_model(device, EMBEDDING, NULL);
    dialogue d = dialogue_open(&models, 1, 0), unread = dialogue_open(&translator, 1, 0);
    dialogue_step(&d, 1);
    ab_input x = {"x", dialogue_input(&d, 1)};
    ab_tensor *outputs[3] = {NULL};
    ab_state *none;
    assert_fails(ab_model_new_state(stateless, &none), AB_INVALID_ARGUMENT, "`carry`");
    assert_fails(ab_model_step(stateless, d.state, &x, 1, outputs, 1), AB_INVALID_ARGUMENT, "carries none");
    assert_fails(ab_model_step(elsewhere.model, d.state, &x, 1, outputs, 2), AB_INVALID_ARGUMENT,
                 "the state is on another device");
    assert_fails(ab_model_step(translator.model, d.state, &x, 1, outputs, 3), AB_INVALID_ARGUMENT,
                 "another model's");
    assert_fails(ab_model_step(translator.model, unread.state, &x, 1, outputs, 3), AB_INVALID_ARGUMENT,
                 "only reads it");
    assert_fails(ab_model_step(models.model, NULL, &x, 1, outputs, 2), AB_INVALID_ARGUMENT, "NULL");
    assert_fails(ab_model_step(models.model, d.state, NULL, 0, outputs, 2), AB_INVALID_ARGUMENT,
                 "missing input 'x'");
    assert_fails(ab_model_step(models.model, d.state, &x, 1, (ab_tensor *[]){NULL, d.pasts[0]}, 2),
                 AB_INVALID_ARGUMENT, "kept by the state");
    assert_fails(ab_state_read(d.state, outputs, 2), AB_INVALID_ARGUMENT, "expected 1, given 2");
    assert_string_equal(ab_state_name(d.state, 0), "past_h");
    assert_null(ab_state_name(d.state, 1));
    dialogue_step(&d, 1);
    dialogue_step(&unread, 1);
    ab_tensor_release(x.tensor);
    dialogue_close(&d);
    dialogue_close(&unread);
    ab_model_release(stateless);
    stateful_release(&translator);
    stateful_release(&models);
    stateful_release(&elsewhere);
}

// Memory.

// Neither steps nor copies can take the memory that a step needs to run in.
static void a_step_is_refused_when_pages_run_out(void **state) {
    (void)state;
    enum { LIMIT = 4 << 20, MOST_COPIES = LIMIT / PAGE_BYTES };
    stateful models = load_paged(LIMIT);
    dialogue modest = dialogue_open(&models, 1, 0), greedy = dialogue_open(&models, 2, 1);
    dialogue_step(&modest, AB_PAGE_ROWS - 2);
    dialogue_step(&greedy, AB_PAGE_ROWS);
    ab_state *copies[MOST_COPIES];
    size_t count = 0;
    while (count < MOST_COPIES && ab_state_copy(modest.state, &copies[count]) == AB_OK)
        count++;
    assert_in_range(count, MOST_COPIES * 3 / 4, MOST_COPIES * 7 / 8);
    assert_fails(ab_state_copy(modest.state, &copies[count]), AB_OUT_OF_MEMORY, "out of pages");
    ab_tensor *x = dialogue_input(&greedy, 1), *y;
    assert_fails(dialogue_run(&greedy, x, &y), AB_OUT_OF_MEMORY,
                 "the KV cache is out of pages for 17 tokens");
    assert_non_null(strstr(ab_error_message(), "memory_limit"));
    dialogue_check(&greedy);
    dialogue by_hand = dialogue_open(&models, 1, 2); // without a state, a request can do without pages
    pass_by_hand(&by_hand, 2, AB_MEMORY_HOST);
    dialogue_close(&by_hand);

    step running = step_submit_held(&modest, 1, 1), too_long = step_submit(&modest, 2),
         fitting = step_submit(&modest, 1);
    gate_release();
    step_expect(&modest, running);
    step_expect_failure(too_long, AB_OUT_OF_MEMORY, "out of pages");
    step_expect(&modest, fitting);
    while (count > 0)
        ab_state_release(copies[--count]);
    dialogue_step(&greedy, 1);
    ab_tensor_release(x);
    dialogue_close(&modest);
    dialogue_close(&greedy);
    stateful_release(&models);
}

// A state whose past is all NaN takes a step, which puts NaNs in every row of its pages.
static void spoil_pages(const stateful *models) {
    dialogue d = dialogue_open(models, 4, 0);
    ab_tensor *prompt = dialogue_input(&d, 3 * AB_PAGE_ROWS - 1), *x = dialogue_input(&d, 1), *y;
    ab_tensor_release(dialogue_advance(&d, prompt));
    for (size_t i = 0; i < MOST_PASTS; i++)
        memset(ab_tensor_data(d.pasts[i]), 0xFF, ab_tensor_bytes(d.pasts[i]));
    d.first_given = 0;
    assert_ok(dialogue_run(&d, x, &y));
    assert_true(isnan(*(float *)ab_tensor_data(y)));
    release_tensors(prompt, x, y);
    dialogue_close(&d);
}

static void nans_in_freed_pages_never_show(void **state) {
    (void)state;
    stateful models = load_paged(0);
    ab_device *device = ab_model_device(models.model);
    for (int round = 0; round < 2; round++) { // the first makes the lane's buffers
        spoil_pages(&models);
        uint64_t before = memory_stats_of(device, AB_MEMORY_DEVICE).driver_allocations;
        dialogue d = dialogue_open(&models, 2, 1);
        for (int64_t length = 1; length <= 6; length++)
            dialogue_step(&d, length % 2 ? 1 : 2 * length);
        dialogue copy = dialogue_copy(&d, 2);
        dialogue_step(&copy, 1);
        dialogue_check(&copy);
        assert_true(round == 0 || memory_stats_of(device, AB_MEMORY_DEVICE).driver_allocations == before);
        dialogue_close(&copy);
        dialogue_close(&d);
    }
    stateful_release(&models);
}

// The lane's buffers are there before and after, so the states' memory is what goes with them.
static void memory_follows_the_tokens_held(void **state) {
    (void)state;
    enum { COUNT = 5 };
    stateful models = load_paged(0);
    dialogue d[COUNT];
    size_t tokens = 0;
    for (int i = 0; i < COUNT; i++) {
        d[i] = dialogue_open(&models, 1, (uint64_t)i);
        for (int turn = 0; turn < 3 + i; turn++)
            dialogue_step(&d[i], 21);
        tokens += (size_t)ab_state_length(d[i].state);
    }
    size_t held = bytes_in_use(&models);
    dialogue copy = dialogue_copy(&d[COUNT - 1], COUNT);
    assert_int_equal(bytes_in_use(&models), held + PAGE_BYTES);
    assert_ok(ab_state_reset(copy.state));
    assert_int_equal(bytes_in_use(&models), held);
    assert_true(memory_stats_of(ab_model_device(models.model), AB_MEMORY_DEVICE).cached <= PAGE_BYTES);
    for (int i = 0; i < COUNT; i++)
        dialogue_close(&d[i]);
    held -= bytes_in_use(&models);
    print_message("%zu tokens take %zu bytes, for %zu in dense tensors\n", tokens, held,
                  tokens * DECODER_TOKEN_BYTES);
    assert_in_range(held, tokens * DECODER_TOKEN_BYTES, tokens * DECODER_TOKEN_BYTES * 6 / 5);
    dialogue_close(&copy);
    stateful_release(&models);
}

static void a_lane_keeps_a_warmups_memory_only_while_the_decoder_lives(void **state) {
    (void)state;
    stateful models = load_paged(0);
    ab_device *device = ab_model_device(models.model);
    ab_device_retain(device);
    ab_scheduler *scheduler = models.model->replicas->scheduler;
    dialogue d = dialogue_open(&models, 1, 0);
    ab_tensor *x = dialogue_input(&d, 1);
    ab_input inputs[1 + MOST_PASTS];
    assert_ok(ab_model_warmup(models.model, inputs, dialogue_inputs(&d, x, 0, inputs)));
    assert_true(scheduler->slots[0].warmed_bytes > 0);
    ab_tensor_release(x);
    dialogue_close(&d);
    stateful_release(&models);
    assert_int_equal(scheduler->slots[0].warmed_bytes, 0);
    ab_device_release(device);
}

static void make_and_drop(dialogue d, ab_tensor *x, int count) {
    for (int i = 0; i < count; i++) {
        ab_tensor *y;
        assert_ok(ab_model_new_state(d.models->model, &d.state));
        assert_ok(dialogue_run(&d, x, &y));
        ab_state_release(d.state);
        ab_tensor_release(y);
    }
}

static void states_come_and_go_and_memory_stays_level(void **state) {
    (void)state;
    enum { SLACK_BYTES = 16 << 10 };
    const int count = runs_are_watched() ? 50 : 10000;
    for (stateful_kind kind = RECURRENT; kind <= SHALLOW_DECODER; kind += SHALLOW_DECODER - RECURRENT) {
        stateful models = load_gated(kind);
        ab_device *device = ab_model_device(models.model);
        dialogue d = dialogue_open(&models, 1, 0);
        ab_tensor *x = dialogue_input(&d, 1);
        // A driver may fill a cache at first. A leak would go on, even into an array that doubles.
        make_and_drop(d, x, count);
        size_t heap = heap_bytes(), reserved = memory_stats_of(device, AB_MEMORY_DEVICE).reserved;
        make_and_drop(d, x, count);
        long growth = (long)(heap_bytes() - heap);
        print_message("%d states: the heap grew by %ld bytes\n", count, growth);
        assert_true(growth < SLACK_BYTES && memory_stats_of(device, AB_MEMORY_DEVICE).reserved == reserved);
        ab_tensor_release(x);
        dialogue_close(&d);
        stateful_release(&models);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        LEAKLESS_TEST(steps_equal_passing_the_past_by_hand),
        LEAKLESS_TEST(a_decoder_takes_its_past_as_tensors_too),
        LEAKLESS_TEST(a_state_is_read_given_and_reset),
        LEAKLESS_TEST(another_model_continues_a_state),
        LEAKLESS_TEST(copies_go_their_own_ways),
        LEAKLESS_TEST(misuse_is_refused),
        LEAKLESS_TEST(a_step_is_refused_when_pages_run_out),
        LEAKLESS_TEST(nans_in_freed_pages_never_show),
        LEAKLESS_TEST(memory_follows_the_tokens_held),
        LEAKLESS_TEST(a_lane_keeps_a_warmups_memory_only_while_the_decoder_lives),
        UNTRACKED_TEST(states_come_and_go_and_memory_stays_level),
    };
    return RUN_GATED(tests, argc, argv);
}

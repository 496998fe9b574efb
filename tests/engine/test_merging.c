// Which waiting requests merge, and that none of them can tell.
#include "testing.h"

#include "device/memory/copier.h"
#include "engine/api/model.h"
#include "engine/execute/packed.h"
#include "engine/jam.h"

static uint64_t batches_for_nine_requests(model_kind kind, ab_model_options options) {
    jam j;
    jam_open(&j, kind, options, 0);
    for (int i = 0; i < 9; i++)
        jam_add(&j, 1 + i % 3, DEFAULT_LENGTH);
    ab_stats stats = jam_drain(&j);
    assert_true(stats.requests == 9 && stats.failures == 0 && stats.queued == 0);
    uint64_t timed = 0;
    for (int bin = 0; bin < AB_LATENCY_BINS; bin++)
        timed += stats.latencies[bin];
    assert_true(timed == 9 && stats.queued_ns > 0 && stats.running_ns > 0);
    assert_int_equal(stats.batch_sizes[stats.batches == 1 ? 4 : stats.batches == 3 ? 2 : 0], stats.batches);
    jam_close(&j);
    return stats.batches;
}

static void waiting_requests_merge_and_keep_their_bits(void **state) {
    (void)state;
    for (model_kind kind = LINEAR; kind <= EMBEDDING; kind++)
        require(batches_for_nine_requests(kind, (ab_model_options){0}) == 1, "%s", model_name(kind));
}

static void merging_obeys_the_options_and_the_proof(void **state) {
    (void)state;
    assert_int_equal(batches_for_nine_requests(LINEAR, (ab_model_options){.max_batch = 6}), 3);
    assert_int_equal(batches_for_nine_requests(LINEAR, (ab_model_options){.no_batching = true}), 9);
    // Its rows meet, so it merges along a request axis, and is packed along its own rows.
    assert_int_equal(batches_for_nine_requests(ROW_MIXER, (ab_model_options){0}), 1);
}

// With NaN for floats, and a bad value for indices.
static void poison_lane(const jam *j) {
    ab_lane *lane = ab_scheduler_borrow(j->model->replicas->scheduler, 0);
    ab_transfer fill = {.from.host = malloc(lane->memory.size),
                        .to = ab_buffer_place(&lane->memory, 0),
                        .bytes = lane->memory.size};
    require(fill.from.host, "out of memory");
    for (size_t i = 0; i < fill.bytes; i++)
        ((unsigned char *)fill.from.host)[i] = i % 4 == 3 ? 0x7F : 0xFF;
    assert_ok(ab_device_copy(j->device, &fill));
    free(fill.from.host);
    if (lane->staging.host)
        memset(lane->staging.host, 0xFF, lane->staging.size);
    ab_scheduler_give_back(j->model->replicas->scheduler, lane);
}

static void batches_of_10_2_and_10_are_right_over_poisoned_buffers(void **state) {
    (void)state;
    const size_t sizes[] = {10, 2, 10, 9, 10};
    for (model_kind kind = LINEAR; kind <= EMBEDDING; kind++) {
        jam j;
        jam_open(&j, kind, (ab_model_options){0}, 0);
        for (size_t turn = 0; turn < AB_COUNT_OF(sizes); turn++) {
            ab_stats before = AB_STATS_INIT;
            ab_model_stats(j.model, &before);
            while (j.count < sizes[turn])
                jam_submit(&j, make_input(j.model, 1, DEFAULT_LENGTH, turn * JAM_CAPACITY + j.count), NULL);
            ab_stats after = jam_drain(&j);
            assert_true(after.batches == before.batches + 1 && after.failures == 0);
            jam_check(&j);
            poison_lane(&j);
            jam_block(&j);
        }
        faulty_resume(j.device);
        jam_close(&j);
    }
}

static uint64_t batches_for_three_lengths(void) {
    jam j;
    jam_open(&j, BLOCK, (ab_model_options){0}, 0);
    for (int i = 0; i < 12; i++)
        jam_add(&j, 1 + i % 2, 5 + i % 3);
    jam_add(&j, 0, 5); // which never merges
    uint64_t batches = jam_drain(&j).batches;
    jam_close(&j);
    return batches;
}

static void different_lengths_are_packed(void **state) {
    (void)state;
    assert_int_equal(batches_for_three_lengths(), 2);
}

static void without_packing_only_equal_lengths_merge(void **state) {
    (void)state;
    assert_int_equal(batches_for_three_lengths(), 4);
}

static void packed_batches_are_right_over_poisoned_buffers(void **state) {
    (void)state;
    const model_kind kinds[] = {BLOCK, EMBEDDING, MAX_POOL};
    for (size_t i = 0; i < AB_COUNT_OF(kinds); i++) {
        jam j;
        jam_open(&j, kinds[i], (ab_model_options){0}, 0);
        for (int64_t turn = 0; turn < 4; turn++) {
            ab_stats before = AB_STATS_INIT;
            ab_model_stats(j.model, &before);
            for (int64_t length = 1 + turn % 2; length < 70; length += 9 + turn)
                jam_add(&j, 1, length);
            ab_stats after = jam_drain(&j);
            assert_true(after.batches == before.batches + 1 && after.failures == 0);
            jam_check(&j);
            poison_lane(&j);
            jam_block(&j);
        }
        faulty_resume(j.device);
        jam_close(&j);
    }
}

static void a_bad_index_in_a_packed_batch_fails_its_own_request_only(void **state) {
    (void)state;
    jam j;
    jam_open(&j, EMBEDDING, (ab_model_options){0}, 0);
    for (int64_t length = 1; length <= 8; length++) {
        ab_tensor *x = make_input(j.model, 1, length, 0);
        if (length == 6)
            ((int64_t *)ab_tensor_data(x))[5] = 77;
        jam_submit(&j, x, NULL);
    }
    ab_stats stats = jam_drain(&j);
    assert_true(stats.failures == 1 && stats.batches < 8);
    assert_fails(ab_future_status(j.futures[5]), AB_INVALID_ARGUMENT, "element 5 of input 'x' is 77");
    jam_close(&j);
}

static void a_very_long_request_takes_few_short_ones_along(void **state) {
    (void)state;
    jam j;
    jam_open(&j, MAX_POOL, (ab_model_options){.max_batch = 64}, 0);
    jam_add(&j, 1, 10000);
    while (j.count < 8)
        jam_add(&j, 1, (int64_t)j.count);
    ab_stats stats = jam_drain(&j);
    assert_true(stats.batches == 2 && stats.batch_sizes[2] == 2); // four requests in each
    jam_close(&j);
}

// The tokens that two requests of these sizes are rounded up to, on a device that has buckets.
static int64_t bucket_of_tokens(model_kind kind, const int64_t rows[2], const int64_t lengths[2]) {
    ab_device *device = open_gpu(0);
    ab_model *model = load_model(device, kind, NULL);
    ab_request requests[2];
    for (size_t i = 0; i < AB_COUNT_OF(requests); i++) {
        ab_tensor *x = make_input(model, rows[i], lengths[i], i);
        assert_ok(ab_request_init(&requests[i], model->replicas->instance, &(ab_input){"x", x}, 1));
        ab_tensor_release(x);
    }
    int64_t symbols[AB_FEW_PORTS];
    memcpy(symbols, requests[0].few_symbols, sizeof symbols);
    assert_true(model->compiled->symbol_count <= AB_FEW_PORTS);
    ab_set_packed_symbols(&(ab_batch){(ab_request *[]){requests, requests + 1}, 2, .is_packed = true},
                          symbols);
    int64_t tokens = symbols[model->compiled->graph->packing->tokens];
    ab_request_deinit(&requests[0]);
    ab_request_deinit(&requests[1]);
    ab_model_release(model);
    ab_device_release(device);
    return tokens;
}

static void tokens_fill_a_tile_unless_each_is_a_whole_row(void **state) {
    (void)state;
    assert_int_equal(bucket_of_tokens(BLOCK, (int64_t[]){1, 1}, (int64_t[]){2, 3}), 64);
    assert_int_equal(bucket_of_tokens(ROW_MIXER, (int64_t[]){2, 3}, (int64_t[]){0, 0}), 5);
}

// Before its first batch, the model is taken to need no memory but its ports'.
static void a_first_batch_of_several_slices_runs_in_parts(void **state) {
    (void)state;
    jam j;
    jam_open(&j, BLOCK, (ab_model_options){0}, 0);
    j.device->info.slice_bytes = 256 << 10; // the gate orders this before the lane's holder reads it
    while (j.count < JAM_CAPACITY)
        jam_add(&j, 1, 128);
    assert_true(jam_drain(&j).batches > 1);
    jam_close(&j);
}

static void inputs_without_a_batch_axis_merge_only_when_equal(void **state) {
    (void)state;
    jam j;
    float scales[] = {2, 3, 2, 3, 2};
    jam_open(&j, SCALED, (ab_model_options){0}, 0);
    ab_tensor *x = make_input(j.model, 1, 0, 0);
    for (; j.count < AB_COUNT_OF(scales); j.count++) {
        ab_input inputs[] = {{"scale", NULL}, {"x", x}};
        assert_ok(ab_tensor_wrap(AB_FLOAT32, 1, (int64_t[]){1}, &scales[j.count], &inputs[0].tensor));
        assert_ok(ab_model_submit(j.model, inputs, 2, NULL, 0, NULL, &j.futures[j.count]));
        ab_tensor_release(inputs[0].tensor);
    }
    assert_int_equal(jam_drain(&j).batches, 2);
    for (size_t i = 0; i < j.count; i++)
        assert_true(*(float *)ab_tensor_data(ab_future_output(j.futures[i], 0)) ==
                    scales[i] * *(float *)ab_tensor_data(x));
    ab_tensor_release(x);
    jam_close(&j);
}

static void a_small_request_does_not_loosen_the_bound_on_large_ones(void **state) {
    (void)state;
    enum { BATCH_BYTES = 1 << 20 };
    jam j;
    jam_open(&j, MAX_POOL, (ab_model_options){0}, 0);
    j.device->info.batch_bytes = BATCH_BYTES; // the gate orders this before the lane's holder reads it
    jam_add(&j, 1, 1);
    for (int i = 0; i < 4; i++)
        jam_add(&j, 1, BATCH_BYTES / sizeof(float));
    assert_int_equal(jam_drain(&j).batches, j.count);
    jam_close(&j);
}

// The counts are by model, by shape, by size and alone.
static void drain_and_expect_unmerged(jam *j, const uint64_t wanted[4]) {
    ab_stats stats = jam_drain(j);
    uint64_t got[] = {stats.unmerged_by_model, stats.unmerged_by_shape, stats.unmerged_by_size,
                      stats.unmerged_alone};
    for (size_t i = 0; i < AB_COUNT_OF(got); i++)
        require(got[i] == wanted[i], "count %zu is %d, not %d", i, (int)got[i], (int)wanted[i]);
    jam_close(j);
}

// A request that finds the queue empty, because the others have run, counts as alone.
static void the_statistics_say_why_a_request_did_not_merge(void **state) {
    (void)state;
    const struct {
        model_kind kind;
        ab_model_options options;
        int64_t rows[3], lengths[3]; // no rows for no request
        uint64_t unmerged[4];
    } cases[] = {
        {BLOCK, {0}, {1, 2, 1}, {5, 5, 5}, {0, 0, 0, 0}},
        {ROW_MIXER, {0}, {2, 1, 1}, {0}, {0, 1, 0, 0}},
        {LINEAR, {.no_batching = true}, {1, 1}, {0}, {2, 0, 0, 0}},
        {BLOCK, {0}, {1, 1, 1}, {6, 5, 5}, {0, 1, 0, 0}},
        {BLOCK, {0}, {1, 1, 1}, {5, 6, 7}, {0, 2, 0, 1}},
        {LINEAR, {.max_batch = 4}, {2, 3, 1}, {0}, {0, 0, 0, 1}},
        {LINEAR, {.max_batch = 4}, {2, 3, 3}, {0}, {0, 0, 2, 1}},
        {LINEAR, {.max_batch = 4}, {4, 1, 1}, {0}, {0, 0, 1, 0}},
        {BLOCK, {0}, {1}, {5}, {0, 0, 0, 1}},
    };
    for (size_t i = 0; i < AB_COUNT_OF(cases); i++) {
        jam j;
        jam_open(&j, cases[i].kind, cases[i].options, 0);
        while (j.count < AB_COUNT_OF(cases[i].rows) && cases[i].rows[j.count] > 0)
            jam_add(&j, cases[i].rows[j.count], cases[i].lengths[j.count]);
        drain_and_expect_unmerged(&j, cases[i].unmerged);
    }
}

static void a_bad_index_fails_its_own_request_only(void **state) {
    (void)state;
    jam j;
    jam_open(&j, EMBEDDING, (ab_model_options){0}, 0);
    for (uint64_t i = 0; i < 7; i++) {
        ab_tensor *x = make_input(j.model, 3, 4, i);
        if (i % 4 == 0)
            ((int64_t *)ab_tensor_data(x))[i] = 77;
        jam_submit(&j, x, NULL);
    }
    assert_int_equal(jam_drain(&j).failures, 2);
    assert_fails(ab_future_status(j.futures[0]), AB_INVALID_ARGUMENT, "element 0 of input 'x' is 77");
    assert_fails(ab_future_status(j.futures[4]), AB_INVALID_ARGUMENT, "element 4 of input 'x' is 77");
    assert_null(ab_future_output(j.futures[4], 0));
    jam_close(&j);
}

static void a_nan_stays_in_its_own_request(void **state) {
    (void)state;
    for (model_kind kind = LINEAR; kind <= BLOCK; kind++) {
        jam j;
        jam_open(&j, kind, (ab_model_options){0}, 0);
        for (uint64_t i = 0; i < 5; i++) {
            ab_tensor *x = make_input(j.model, 1, 5, i);
            if (i % 2)
                memset(ab_tensor_data(x), 0xFF, ab_tensor_bytes(x));
            jam_submit(&j, x, NULL);
        }
        assert_int_equal(jam_drain(&j).batches, 1);
        release_tensors(j.inputs[1], j.inputs[3]);
        j.inputs[1] = j.inputs[3] = NULL; // which NaN comes out is not promised
        jam_close(&j);
    }
}

static void a_batch_that_does_not_fit_is_split(void **state) {
    (void)state;
    jam j;
    jam_open(&j, BATCHED_MATMUL, (ab_model_options){.max_batch = 4096}, 4 << 20);
    for (int i = 0; i < 8; i++)
        jam_add(&j, 256, 0); // 0.6 MB each
    ab_stats stats = jam_drain(&j);
    assert_true(stats.failures == 0 && stats.batches > 1 && stats.batches < 8);
    jam_close(&j);
}

static void padded_lengths_merge_and_are_cut_back(void **state) {
    (void)state;
    jam j;
    jam_open(&j, EMBEDDING, (ab_model_options){.pad = &(ab_pad){"x", 0}, .pad_count = 1}, 0);
    assert_null(j.model->compiled->options.pad); // it was only borrowed
    for (int64_t length = 1; length <= 8; length++)
        jam_add(&j, 1 + length % 2, length);
    assert_int_equal(jam_drain(&j).batches, 1);
    ab_model *unpadded = load_model(j.device, EMBEDDING, NULL);
    for (size_t i = 0; i < j.count; i++) {
        ab_tensor *wanted = NULL;
        assert_ok(run_x(unpadded, j.inputs[i], &wanted));
        assert_true(same_bits(ab_future_output(j.futures[i], 0), wanted));
        ab_tensor_release(wanted);
    }
    ((int64_t *)ab_tensor_data(j.inputs[2]))[4] = 99;
    assert_fails(run_x(j.model, j.inputs[2], &(ab_tensor *){NULL}), AB_INVALID_ARGUMENT,
                 "element 4 of input 'x' is 99");
    ab_tensor_release(j.inputs[2]);
    j.inputs[2] = NULL;
    ab_model_release(unpadded);
    jam_close(&j);
}

static void pad_is_refused_where_it_would_be_wrong(void **state) {
    (void)state;
    const struct {
        model_kind kind;
        ab_pad pad;
        const char *text;
    } cases[] = {{BLOCK, {"x", 0}, "the padding is not masked"},
                 {MAX_POOL, {"x", 0}, "a maximum that the padding could win"},
                 {EMBEDDING, {"x", 99}, "out of range"},
                 {EMBEDDING, {"x", 0.5}, "cannot hold 0.5"},
                 {EMBEDDING, {"z", 0}, "unknown input 'z'"},
                 {LINEAR, {"x", 0}, "no dynamic length"},
                 {ROW_MIXER, {"x", 0}, "batch_mean"}};
    ab_device *device;
    assert_ok(ab_device_open(backend_name, NULL, &device));
    for (size_t i = 0; i < AB_COUNT_OF(cases); i++) {
        onnx_message file = model_bytes(cases[i].kind);
        ab_model_options options = {.size = sizeof options, .pad = &cases[i].pad, .pad_count = 1};
        ab_model *model;
        assert_fails(ab_model_load_memory(device, file.bytes, file.size, &options, &model),
                     AB_INVALID_ARGUMENT, cases[i].text);
        free(file.bytes);
    }
    ab_device_release(device);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(waiting_requests_merge_and_keep_their_bits),
        cmocka_unit_test(merging_obeys_the_options_and_the_proof),
        cmocka_unit_test(batches_of_10_2_and_10_are_right_over_poisoned_buffers),
        cmocka_unit_test(different_lengths_are_packed),
        WITHOUT_PACKING(without_packing_only_equal_lengths_merge),
        cmocka_unit_test(packed_batches_are_right_over_poisoned_buffers),
        cmocka_unit_test(a_bad_index_in_a_packed_batch_fails_its_own_request_only),
        cmocka_unit_test(a_very_long_request_takes_few_short_ones_along),
        cmocka_unit_test(tokens_fill_a_tile_unless_each_is_a_whole_row),
        cmocka_unit_test(a_first_batch_of_several_slices_runs_in_parts),
        cmocka_unit_test(inputs_without_a_batch_axis_merge_only_when_equal),
        WITHOUT_PACKING(a_small_request_does_not_loosen_the_bound_on_large_ones),
        WITHOUT_PACKING(the_statistics_say_why_a_request_did_not_merge),
        cmocka_unit_test(a_bad_index_fails_its_own_request_only),
        cmocka_unit_test(a_nan_stays_in_its_own_request),
        cmocka_unit_test(a_batch_that_does_not_fit_is_split),
        WITHOUT_PACKING(padded_lengths_merge_and_are_cut_back),
        WITHOUT_PACKING(pad_is_refused_where_it_would_be_wrong),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}

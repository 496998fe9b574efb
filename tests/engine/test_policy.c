// The batching policy, in the simulator. With any argument, this prints each scenario's figures.
#include "testing.h"

#include <math.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "engine/instance/price.h"
#include "engine/simulator.h"

#define US 1e3
#define MS 1e6

static const ab_driver_info gpu = {.lanes = 4}, cpu = {.lanes = 8, .computes_on_caller = true};

enum { GPU_TINY, GPU_COMPUTE, GPU_WEIGHTS, CPU_TINY, CPU_COMPUTE, CPU_WEIGHTS, MODELS };

// On the CPU a tiny model runs on one core, and so beside the other lanes; a large one takes all the cores.
static const sim_model models[MODELS] = {
    [GPU_TINY] = {"GPU, tiny", &gpu, {15 * US, 0.3 * US}, {8 * US, 0.05 * US}, 1e3, 4096},
    [GPU_COMPUTE] = {"GPU, compute-bound", &gpu, {20 * US, 25 * US}, {300 * US, 120 * US}, 600e3, 256},
    [GPU_WEIGHTS] = {"GPU, weight-bound", &gpu, {20 * US, 2 * US}, {3 * MS, 12 * US}, 20e3, 1024},
    [CPU_TINY] = {"CPU, tiny", &cpu, {2 * US, 4 * US}, {0, 0}, 1e3, 512},
    [CPU_COMPUTE] = {"CPU, compute-bound", &cpu, {5 * US, 30 * US}, {1 * MS, 8 * MS}, 600e3, 1},
    [CPU_WEIGHTS] = {"CPU, weight-bound", &cpu, {5 * US, 5 * US}, {30 * MS, 4 * MS}, 200e3, 64},
};

// The least share of the best fixed size's throughput that the policy must reach. On a GPU it keeps a few
// callers in several groups, since small batches overlap there. The simulator's batches never do, and so it
// charges every group the whole fixed cost. That is at its worst with two groups and nothing but fixed cost.
static double least_share(const sim_model *model, int callers) {
    if (model == &models[GPU_WEIGHTS] && callers <= 64)
        return 0.45;
    if (model == &models[CPU_WEIGHTS]) // its batches stop growing where the fixed cost is half of their time
        return 0.6;
    return model->device == &gpu && callers <= 12 ? 0.5 : 0.75;
}

static bool is_verbose;
#define NOTE(...) (is_verbose ? print_message(__VA_ARGS__) : (void)0)

typedef struct outcome {
    sim_result of[SIM_MODELS];
} outcome;

static outcome run_pair(sim_load first, sim_load second) {
    outcome got = {0};
    int64_t requests = first.callers > 0 ? ab_max(1000, 24 * (int64_t)first.callers) : 20000;
    simulate((sim_load[]){first, second}, requests, got.of);
    return got;
}

static sim_result run(sim_load load) {
    return run_pair(load, (sim_load){0}).of[0];
}

// The most rows in a second that one such load gets, or two together, from any fixed size of batch.
static double best_fixed_rate(sim_load load, bool twice) {
    double best = 0;
    for (load.fixed_size = ab_min(load.callers, ab_min(load.model->most_rows, 64)); load.fixed_size > 0;
         load.fixed_size -= 1 + load.fixed_size / 33) {
        outcome got = run_pair(load, twice ? load : (sim_load){0});
        best = fmax(best, got.of[0].rate + got.of[1].rate);
    }
    return best;
}

static void a_lone_caller_never_waits(void **state) {
    (void)state;
    for (const sim_model *model = models; model < models + MODELS; model++)
        for (int64_t large_rows = 0; large_rows <= 16; large_rows += 16)
            require(run((sim_load){model, 1, .large_rows = large_rows}).worst_wait == 0, "%s", model->name);
}

// The second pass has requests of mixed sizes.
static void check_crowds(const sim_model *model) {
    static const int crowds[] = {2, 3, 4, 6, 8, 12, 16, 31, 64, 128, SIM_MOST_CALLERS};
    for (int64_t large_rows = 0; large_rows <= 8; large_rows += 8) {
        for (size_t i = 0; i < AB_COUNT_OF(crowds); i++) {
            sim_load load = {model, crowds[i], .large_rows = large_rows};
            sim_result got = run(load);
            double share = got.rate / best_fixed_rate(load, false);
            NOTE("%s, %d callers%s: %.2f of the best, in batches of %.1f\n", model->name, crowds[i],
                 large_rows ? " of mixed sizes" : "", share, got.mean_batch);
            require(share >= least_share(model, crowds[i]), "%s, %d callers: %.2f of the best", model->name,
                    crowds[i], share);
        }
    }
}

static void crowds_come_close_to_the_best_fixed_size_of_batch(void **state) {
    (void)state;
    for (int model = GPU_TINY; model <= CPU_COMPUTE; model++)
        check_crowds(&models[model]);
}

// Callers that each have a lane come back far apart, and meet only if the first of them waits for the rest.
static void crowds_merge_where_weights_dominate_on_the_cpu(void **state) {
    (void)state;
    check_crowds(&models[CPU_WEIGHTS]);
}

// Waiting brings no more requests here, so the yardstick is a policy that never waits.
static void open_loop_arrivals_are_kept_up_with_and_hardly_delayed(void **state) {
    (void)state;
    static const double utilizations[] = {0.01, 0.1, 0.3, 0.6, 0.9};
    for (const sim_model *model = models; model < models + MODELS; model++) {
        double capacity = best_fixed_rate((sim_load){model, .callers = SIM_MOST_CALLERS}, false);
        for (size_t i = 0; i < AB_COUNT_OF(utilizations); i++) {
            double rate = utilizations[i] * capacity;
            sim_result got = run((sim_load){model, .rate = rate});
            sim_result greedy = run((sim_load){model, .rate = rate, .is_greedy = true});
            NOTE("%s, at %.2f of capacity: a mean of %.0f us and at worst %.0f, against %.0f and %.0f\n",
                 model->name, utilizations[i], got.mean_latency / US, got.worst_latency / US,
                 greedy.mean_latency / US, greedy.worst_latency / US);
            require(got.rate >= 0.97 * rate && got.mean_latency <= 1.1 * greedy.mean_latency &&
                        got.worst_latency <= 1.5 * greedy.worst_latency,
                    "%s, at %.2f of capacity", model->name, utilizations[i]);
        }
    }
}

static void two_crowds_share_a_device_evenly_and_well(void **state) {
    (void)state;
    for (const sim_model *model = models; model < models + MODELS; model++) {
        for (int callers = 16; callers <= 64; callers *= 4) {
            sim_load load = {model, .callers = callers};
            outcome got = run_pair(load, load);
            double sum = got.of[0].rate + got.of[1].rate, share = sum / best_fixed_rate(load, true);
            NOTE("%s, two crowds of %d: %.2f of the best\n", model->name, callers, share);
            require(share >= least_share(model, callers) && fabs(got.of[0].rate / sum - 0.5) < 0.05,
                    "%s, two crowds of %d", model->name, callers);
        }
    }
}

static void a_lone_caller_never_waits_for_another_models_crowd(void **state) {
    (void)state;
    for (const sim_model *model = models; model < models + MODELS; model++) {
        outcome got = run_pair((sim_load){model, .callers = 31}, (sim_load){model, .callers = 1});
        require(got.of[1].worst_wait == 0, "%s", model->name);
    }
}

static void a_long_silence_ends_the_memory_of_a_crowd(void **state) {
    (void)state;
    ab_traffic traffic = {.recent_concurrency = 64};
    ab_traffic_arrive(&traffic, (ab_time)(1000 * MS));
    assert_int_equal(traffic.recent_concurrency, 1);
}

static void the_fit_finds_a_line_and_is_not_misled_by_accidents(void **state) {
    (void)state;
    ab_cost cost = {0};
    assert_true(ab_cost_predict(&cost, 1000) == 0);
    ab_cost_observe(&cost, 1000, 500 * MS); // the first batch of a shape has to be planned
    for (int i = 0; i < 100; i++)
        ab_cost_observe(&cost, 1000 * (1 + i % 8), 1 * MS + 100 * US * (1 + i % 8));
    for (int rows = 1; rows <= 8; rows++)
        assert_true(fabs(ab_cost_predict(&cost, 1000 * rows) / (1 * MS + 100 * US * rows) - 1) < 0.05);
    double before = ab_cost_predict(&cost, 4000);
    ab_cost_observe(&cost, 4000, 500 * MS);
    assert_true(ab_cost_predict(&cost, 4000) < 1.25 * before);
}

// The requests of one LSTM step over so many times, below which a batch only waits for its weights.
static double requests_that_wait_for_weights(int64_t times, const ab_driver_info *device) {
    ab_step step = {.primitive = {.kind = AB_RECURRENT, .recurrent.cell = AB_CELL_LSTM},
                    .output.layout = ab_layout_dense(AB_FLOAT32, 3, (int64_t[]){1, times + 2, 512})};
    step.inputs[AB_RECURRENT_X] = (ab_operand){
        .layout = ab_layout_dense(AB_FLOAT32, 3, (int64_t[]){1, times, 2048}), .slot = AB_SLOT_ARENA};
    step.inputs[AB_RECURRENT_WEIGHTS] = (ab_operand){
        .layout = ab_layout_dense(AB_FLOAT32, 2, (int64_t[]){512, 2048}), .slot = AB_SLOT_WEIGHTS};
    ab_step_work work = ab_step_work_of(&step);
    ab_price price = {.rows = 1,
                      .flops = work.flops,
                      .port_bytes = 1,
                      .shared_bytes = work.weight_bytes,
                      .reread_bytes = work.reread_bytes};
    return ab_merge_bounds_of(&price, device).memory_bound;
}

static void a_recurrent_layer_waits_for_its_weights_at_every_time_on_the_cpu(void **state) {
    (void)state;
    ab_driver_info device = {.computes_on_caller = true, .ridge = 4, .slice_bytes = 1, .slice_flops = 1};
    assert_true(requests_that_wait_for_weights(200, &device) > 4);
    device.computes_on_caller = false;
    assert_true(requests_that_wait_for_weights(200, &device) < 1);
}

static void a_device_is_filled_only_while_its_batches_are_brief(void **state) {
    (void)state;
    const ab_cost brief = {.work = 100, .time = 45e3, .slope = 100}; // 35 us, and 10 more for each request
    assert_int_equal(ab_policy_fill(&brief, 100, 64), 16);
    assert_int_equal(ab_policy_fill(&(ab_cost){.work = 1e6, .time = 50e3}, 1e6, 64), 3); // the bus bounds it
    assert_int_equal(ab_policy_fill(&brief, 100, 2), 8); // by then its batches are full
    assert_int_equal(ab_policy_fill(&brief, 100, 1), 0);
    assert_int_equal(ab_policy_fill(&(ab_cost){.work = 100, .time = 50e3}, 100, 64), 256);
    assert_int_equal(ab_policy_fill(&(ab_cost){.work = 100, .time = 1e6, .slope = 100}, 100, 64), 0);
    assert_int_equal(ab_policy_fill(&(ab_cost){0}, 100, 64), 0);
}

int main(int argc, char **argv) {
    (void)argv;
    is_verbose = argc > 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_device_is_filled_only_while_its_batches_are_brief),
        cmocka_unit_test(a_lone_caller_never_waits),
        cmocka_unit_test(crowds_come_close_to_the_best_fixed_size_of_batch),
        cmocka_unit_test(crowds_merge_where_weights_dominate_on_the_cpu),
        cmocka_unit_test(open_loop_arrivals_are_kept_up_with_and_hardly_delayed),
        cmocka_unit_test(two_crowds_share_a_device_evenly_and_well),
        cmocka_unit_test(a_lone_caller_never_waits_for_another_models_crowd),
        cmocka_unit_test(a_long_silence_ends_the_memory_of_a_crowd),
        cmocka_unit_test(the_fit_finds_a_line_and_is_not_misled_by_accidents),
        cmocka_unit_test(a_recurrent_layer_waits_for_its_weights_at_every_time_on_the_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

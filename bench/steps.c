// bench_steps MODEL [the options of `abreast bench`] measures a decoder's tokens a second from native
// threads.
//
// Each client has a prompt of its own length, and takes STEPS steps from a copy of it, again and again. So
// the pasts all differ, and average MEAN_PAST. It prints a line of JSON for each number of clients.
#include <stdatomic.h>

#include "common/client_threads.h"
#include "common/clock.h"
#include "common/console.h"
#include "common/tracing.h"

enum { MEAN_PAST = 512, STEPS = 128, LONGEST = MEAN_PAST + STEPS + 1, INPUTS = 3, MOST_OUTPUTS = 512 };

typedef struct crowd {
    ab_model *model;
    ab_state *prompts[CLI_MAX_THREADS];
    int64_t duration;
    int64_t ones[LONGEST], positions[LONGEST];
    atomic_int failures; // relaxed: read after the threads are joined
} crowd;

// The positions serve as the tokens' ids too.
static ab_status step(crowd *self, ab_state *state, int64_t tokens) {
    int64_t past = ab_state_length(state);
    ab_input inputs[INPUTS] = {{"input_ids", NULL}, {"position_ids", NULL}, {"attention_mask", NULL}};
    ab_tensor *outputs[MOST_OUTPUTS] = {NULL};
    size_t output_count = ab_model_output_count(self->model);
    ab_status status =
        ab_tensor_wrap(AB_INT64, 2, (int64_t[]){1, tokens}, self->positions + past, &inputs[0].tensor);
    inputs[1].tensor = inputs[0].tensor;
    if (status == AB_OK)
        status = ab_tensor_wrap(AB_INT64, 2, (int64_t[]){1, past + tokens}, self->ones, &inputs[2].tensor);
    if (status == AB_OK)
        status = ab_model_step(self->model, state, inputs, INPUTS, outputs, output_count);
    for (size_t i = 0; i < output_count; i++)
        ab_tensor_release(outputs[i]);
    ab_tensor_release(inputs[0].tensor);
    ab_tensor_release(inputs[2].tensor);
    return status;
}

static void decode(void *context, int thread, int64_t start) {
    crowd *self = context;
    ab_state *state = NULL;
    ab_status status = AB_OK;
    for (int count = 0; status == AB_OK && ab_cli_now() - start < self->duration; count++) {
        if (count % STEPS == 0) {
            ab_state_release(state);
            status = ab_state_copy(self->prompts[thread], &state);
        }
        if (status == AB_OK)
            status = step(self, state, 1);
    }
    atomic_fetch_add_explicit(&self->failures, status != AB_OK, memory_order_relaxed);
    ab_state_release(state);
}

static bool measure(crowd *self, int clients) {
    for (int i = 0; i < clients; i++) {
        int64_t length = MEAN_PAST - STEPS + STEPS * (2 * i + 1) / (2 * clients);
        ab_state_release(self->prompts[i]);
        if (!ab_cli_check(ab_model_new_state(self->model, &self->prompts[i])) ||
            !ab_cli_check(step(self, self->prompts[i], length)))
            return false;
    }
    cli_client_threads_job job = {clients, self, decode, NULL};
    ab_stats before = AB_STATS_INIT, after = AB_STATS_INIT;
    bool warm = ab_cli_client_threads_run(&job);
    ab_model_stats(self->model, &before);
    int64_t start = ab_cli_now();
    if (!warm || !ab_cli_client_threads_run(&job))
        return false;
    if (atomic_load_explicit(&self->failures, memory_order_relaxed))
        return AB_CLI_FAIL("some steps failed");
    double seconds = (double)(ab_cli_now() - start) / AB_CLI_SECOND;
    ab_model_stats(self->model, &after);
    double steps = (double)(after.requests - before.requests);
    ab_cli_print("{\"clients\": %d, \"tokens_per_second\": %.6g, \"steps_per_batch\": %.4g}", clients,
                 steps / seconds, steps / (double)(after.batches - before.batches));
    return true;
}

static bool run(const cli_options *options) {
    static crowd self;
    self.duration = (int64_t)(options->seconds * AB_CLI_SECOND);
    for (int i = 0; i < LONGEST; i++) {
        self.ones[i] = 1;
        self.positions[i] = i;
    }
    bool succeeded =
        ab_cli_load(options, &self.model) &&
        (ab_model_output_count(self.model) <= MOST_OUTPUTS || AB_CLI_FAIL("the model has too many outputs"));
    for (int i = 0; succeeded && i < options->client_counts; i++)
        succeeded = measure(&self, (int)options->clients[i]);
    for (int i = 0; i < CLI_MAX_THREADS; i++)
        ab_state_release(self.prompts[i]);
    ab_model_release(self.model);
    return succeeded;
}

int main(int count, char **arguments) {
    (void)count;
    cli_options options;
    bool succeeded = ab_cli_options_init(&options, CLI_BENCH, arguments + 1) && ab_cli_trace_start(&options);
    if (succeeded) {
        succeeded = run(&options);
        succeeded &= ab_cli_trace_stop(&options);
    }
    ab_cli_options_deinit(&options);
    return !succeeded;
}

// abreast stress: runs every request alone, then all of them from many threads, and compares the bits.
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "commands/commands.h"
#include "common/client_threads.h"
#include "common/console.h"
#include "common/digest.h"
#include "common/generator.h"
#include "common/unmerged.h"

enum { MAX_REDRAWS = 1000, MAX_FAULTS_SHOWN = 5 };

typedef struct trial {
    uint64_t seed;     // of the inputs
    uint64_t expected; // the digest of the outputs when run alone
} trial;

// Belongs to its thread while the client threads run, and otherwise to the main thread.
typedef struct client {
    cli_request request;
    size_t wrong, failed;
    char first_fault[1024];
} client;

typedef struct stress {
    const cli_options *options;
    cli_generator generator;
    size_t trial_count, distinct_results;
    trial *trials; // read-only while the client threads run
    client *clients;
    atomic_size_t finished; // relaxed: it only feeds the progress line
} stress;

// Draws inputs that no earlier trial had.
static bool draw(const stress *self, cli_digest_set *drawn, uint64_t *seed, cli_request *request) {
    for (int attempt = 0; attempt < MAX_REDRAWS; attempt++) {
        ab_cli_generator_fill(&self->generator, ++*seed, CLI_ALL_VARIED, request);
        if (ab_cli_digest_set_add(drawn, ab_cli_digest_inputs(request)))
            return true;
    }
    return AB_CLI_FAIL(
        "found only %zu distinct inputs for %zu requests; use larger inputs, or fewer --threads "
        "or --iterations",
        drawn->count, self->trial_count);
}

static bool run_alone(stress *self) {
    cli_request *request = &self->clients[0].request;
    cli_digest_set inputs = {0}, outputs = {0};
    bool succeeded = ab_cli_digest_set_init(&inputs, self->trial_count) &&
                     ab_cli_digest_set_init(&outputs, self->trial_count);
    uint64_t seed = 0;
    for (size_t i = 0; succeeded && i < self->trial_count; i++) {
        ab_cli_progress("running alone: %zu of %zu", i, self->trial_count);
        succeeded = draw(self, &inputs, &seed, request) && ab_cli_check(ab_cli_request_run(request));
        if (succeeded) {
            self->trials[i] = (trial){seed, ab_cli_digest_outputs(request)};
            ab_cli_digest_set_add(&outputs, self->trials[i].expected);
            ab_cli_request_drop_outputs(request);
        }
    }
    self->distinct_results = outputs.count;
    free(inputs.slots);
    free(outputs.slots);
    return succeeded;
}

static void check_trials(void *context, int thread, int64_t start) {
    (void)start;
    stress *self = context;
    client *own = &self->clients[thread];
    const trial *trials = self->trials + (size_t)thread * (size_t)self->options->iterations;
    for (int i = 0; i < self->options->iterations; i++) {
        ab_cli_generator_fill(&self->generator, trials[i].seed, CLI_ALL_VARIED, &own->request);
        bool failed = ab_cli_request_run(&own->request) != AB_OK;
        bool wrong = !failed && ab_cli_digest_outputs(&own->request) != trials[i].expected;
        if ((failed || wrong) && !own->first_fault[0])
            snprintf(own->first_fault, sizeof own->first_fault, "thread %d, iteration %d: %s", thread, i,
                     failed ? ab_error_message() : "the result differs from the same input run alone");
        own->failed += failed;
        own->wrong += wrong;
        ab_cli_request_drop_outputs(&own->request);
        atomic_fetch_add_explicit(&self->finished, 1, memory_order_relaxed);
    }
}

static void show_progress(void *context, int64_t elapsed) {
    (void)elapsed;
    stress *self = context;
    ab_cli_progress("running from %d threads: %zu of %zu", self->options->threads,
                    atomic_load_explicit(&self->finished, memory_order_relaxed), self->trial_count);
}

static bool report(const stress *self, const ab_stats *before, const ab_stats *after) {
    size_t wrong = 0, failed = 0, shown = 0;
    for (const client *each = self->clients; each < self->clients + self->options->threads; each++) {
        wrong += each->wrong;
        failed += each->failed;
        if (each->first_fault[0] && shown++ < MAX_FAULTS_SHOWN)
            ab_cli_error("%s", each->first_fault);
    }
    ab_cli_print("%d threads x %d iterations, merging %s", self->options->threads, self->options->iterations,
                 self->options->load.model_options.no_batching ? "off" : "on");
    ab_cli_print("%zu distinct inputs, %zu distinct results", self->trial_count, self->distinct_results);
    ab_cli_print("%" PRIu64 " batches, %" PRIu64 " overlapped another lane's",
                 after->batches - before->batches, after->overlapped_batches - before->overlapped_batches);
    cli_unmerged unmerged = ab_cli_unmerged_between(before, after);
    if (!self->options->load.model_options.no_batching)
        ab_cli_print("unmerged: %s", ab_cli_unmerged_describe(&unmerged).text);
    ab_cli_print("%zu wrong, %zu failed", wrong, failed);
    if (wrong == self->trial_count && !self->options->load.model_options.reproducible)
        ab_cli_print("Every result differs. A model that draws random numbers needs --reproducible.");
    if (wrong || failed)
        ab_cli_print("FAILED");
    else
        ab_cli_print("PASSED: every result is bit-identical to the same input run alone");
    return !wrong && !failed;
}

static bool run_together(stress *self, const ab_model *model) {
    ab_stats before = AB_STATS_INIT, after = AB_STATS_INIT;
    ab_model_stats(model, &before);
    if (!ab_cli_client_threads_run(
            &(cli_client_threads_job){self->options->threads, self, check_trials, show_progress}))
        return false;
    ab_model_stats(model, &after);
    return report(self, &before, &after);
}

bool ab_cli_stress(const cli_options *options, ab_model *model) {
    stress self = {.options = options, .trial_count = (size_t)options->threads * (size_t)options->iterations};
    self.trials = ab_cli_allocate(self.trial_count, sizeof(trial));
    self.clients = ab_cli_allocate((size_t)options->threads, sizeof(client));
    bool passed = self.trials && self.clients && ab_cli_generator_init(&self.generator, options, model);
    for (int i = 0; passed && i < options->threads; i++)
        passed = ab_cli_generator_make_request(&self.generator, false, &self.clients[i].request);
    passed = passed && run_alone(&self) && run_together(&self, model);

    for (int i = 0; self.clients && i < options->threads; i++)
        ab_cli_request_deinit(&self.clients[i].request);
    ab_cli_generator_deinit(&self.generator);
    free(self.clients);
    free(self.trials);
    return passed;
}

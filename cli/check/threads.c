#include "check/threads.h"

#include <inttypes.h>
#include <pthread.h>

#include "check/models.h"
#include "common/client_threads.h"
#include "common/digest.h"

enum { THREADS = 8, REQUESTS = 4 }; // a thread sends its own requests in turn

// Belongs to its thread while that runs, and otherwise to the main thread.
typedef struct client {
    cli_request requests[REQUESTS];
    uint64_t expected[REQUESTS]; // the digests of their outputs when run alone
    int sent;
    cli_result result;
} client;

typedef struct crowd {
    ab_model *model;
    int iterations;
    client clients[THREADS];
} crowd;

static bool run_and_digest(cli_request *request, uint64_t *digest, cli_result *result) {
    if (!ab_cli_expect_ok(result, ab_cli_request_run(request)))
        return false;
    *digest = ab_cli_digest_outputs(request);
    ab_cli_request_drop_outputs(request);
    return true;
}

// Loads the model, and runs every request alone. `self` must be all zero, and always needs `crowd_deinit`.
static bool crowd_init(crowd *self, ab_device *device, bool merges, cli_result *result) {
    ab_model_options options = AB_MODEL_OPTIONS_INIT;
    options.no_batching = !merges;
    options.reproducible = merges;
    bool ready = ab_cli_expect_ok(
        result, ab_cli_case_load(&ab_cli_threaded_case, AB_FLOAT32, device, &options, &self->model));
    uint64_t seed = 0;
    for (client *each = self->clients; each < self->clients + THREADS; each++)
        for (int i = 0; ready && i < REQUESTS; i++)
            ready = ab_cli_case_request(self->model, seed++, &each->requests[i], result) &&
                    run_and_digest(&each->requests[i], &each->expected[i], result);
    return ready;
}

static void crowd_deinit(crowd *self) {
    for (client *each = self->clients; each < self->clients + THREADS; each++)
        for (int i = 0; i < REQUESTS; i++)
            ab_cli_request_deinit(&each->requests[i]);
    ab_model_release(self->model);
}

static bool send_next(client *own) {
    int i = own->sent++ % REQUESTS;
    uint64_t digest;
    if (run_and_digest(&own->requests[i], &digest, &own->result) && digest != own->expected[i])
        ab_cli_conclude(&own->result, CLI_WRONG, "a result differs from that of the same request run alone");
    return own->result.outcome == CLI_PASSED;
}

static void send_all(void *context, int thread, int64_t start) {
    (void)start;
    crowd *self = context;
    for (int i = 0; i < self->iterations && send_next(&self->clients[thread]); i++) {
    }
}

static bool run_round(crowd *self, cli_result *result) {
    if (!ab_cli_client_threads_run(&(cli_client_threads_job){THREADS, self, send_all, NULL}))
        ab_cli_conclude(result, CLI_FAILED, "the threads did not start");
    for (const client *each = self->clients; each < self->clients + THREADS; each++)
        if (each->result.outcome != CLI_PASSED)
            *result = each->result;
    return result->outcome == CLI_PASSED;
}

void ab_cli_check_threads(ab_device *device, cli_traffic traffic, cli_result *result) {
    crowd self = {.iterations = traffic.iterations};
    ab_stats before = AB_STATS_INIT, after = AB_STATS_INIT;
    bool passes = crowd_init(&self, device, traffic.merges, result);
    if (passes)
        ab_model_stats(self.model, &before);
    for (int round = 0; passes && round < traffic.rounds; round++)
        passes = run_round(&self, result);
    if (passes) {
        ab_model_stats(self.model, &after);
        ab_cli_conclude(
            result, CLI_PASSED, "%d threads sent %" PRIu64 " requests, which ran in %" PRIu64 " batches",
            THREADS * traffic.rounds, after.requests - before.requests, after.batches - before.batches);
    }
    crowd_deinit(&self);
}

// The first answers of the threads in `send_forever`.
static struct {
    pthread_mutex_t lock; // guards the rest
    pthread_cond_t grew;
    int count;
    cli_result result; // one that did not pass, if there is any
} answered = {.lock = PTHREAD_MUTEX_INITIALIZER, .grew = PTHREAD_COND_INITIALIZER};

// A back end may refuse requests once the process is exiting, so a later failure only ends the thread.
static void *send_forever(void *argument) {
    client *own = argument;
    bool goes_on = send_next(own);
    pthread_mutex_lock(&answered.lock);
    answered.count++;
    if (!goes_on)
        answered.result = own->result;
    pthread_cond_signal(&answered.grew);
    pthread_mutex_unlock(&answered.lock);
    while (goes_on)
        goes_on = send_next(own);
    return NULL;
}

void ab_cli_leave_threads_running(ab_device *device, cli_result *result) {
    static crowd self; // it must outlive `main`
    if (!crowd_init(&self, device, true, result))
        return;
    for (client *each = self.clients; each < self.clients + THREADS; each++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, send_forever, each) != 0) {
            ab_cli_conclude(result, CLI_FAILED, "the threads did not start");
            return;
        }
        pthread_detach(thread);
    }
    pthread_mutex_lock(&answered.lock);
    while (answered.count < THREADS)
        pthread_cond_wait(&answered.grew, &answered.lock);
    *result = answered.result;
    pthread_mutex_unlock(&answered.lock);
}

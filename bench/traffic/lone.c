#include "common/clock.h"
#include "common/console.h"
#include "common/histogram.h"
#include "traffic.h"

// Short turns spread any drift in the machine's speed over both sides.
enum { TURNS = 20, WARM_UP_TURNS = 4 };

static bool take_turn(const cli_options *options, cli_request *request, cli_histogram *latencies) {
    int64_t now = ab_cli_now(), end = now + (int64_t)(options->seconds * AB_CLI_SECOND / TURNS);
    do {
        if (!ab_cli_check(ab_cli_request_run(request)))
            return false;
        if (!options->pinned)
            ab_cli_request_drop_outputs(request);
        int64_t sent = now;
        now = ab_cli_now();
        ab_cli_histogram_add(latencies, now - sent);
    } while (now < end);
    return true;
}

static bool compare(const cli_options *options, cli_request *request, ab_model *const models[2]) {
    cli_histogram latencies[2] = {0}, ignored = {0};
    for (int turn = -2 * WARM_UP_TURNS; turn < 2 * TURNS; turn++) {
        request->model = models[turn & 1];
        if (!take_turn(options, request, turn < 0 ? &ignored : &latencies[turn & 1]))
            return false;
    }
    ab_cli_print("{\"merging_p50_us\": %.6g, \"unmerged_p50_us\": %.6g}",
                 ab_cli_histogram_percentile(&latencies[0], 50) * 1e-3,
                 ab_cli_histogram_percentile(&latencies[1], 50) * 1e-3);
    return true;
}

bool ab_traffic_lone(const cli_options *options, const cli_generator *generator) {
    ab_model *models[2] = {generator->sample.model, NULL};
    ab_model_options unmerged = options->load.model_options;
    unmerged.no_batching = true;
    cli_request request;
    bool succeeded =
        ab_cli_generator_make_request(generator, options->pinned, &request) &&
        ab_cli_check(ab_model_load(ab_model_device(models[0]), options->model_path, &unmerged, &models[1]));
    if (succeeded) {
        ab_cli_generator_fill(generator, 0, CLI_SAME_WORK, &request);
        succeeded = compare(options, &request, models);
    }
    ab_cli_request_deinit(&request);
    ab_model_release(models[1]);
    return succeeded;
}

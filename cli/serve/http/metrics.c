#include "serve/http/metrics.h"

#include <stdio.h>
#include <stdlib.h>

#include "serve/models/inventory.h"
#include "serve/support/log.h"

typedef struct metrics_page {
    FILE *out;
    const char *family; // the metric being written
    const serve_tally *tallies;
} metrics_page;

static void begin_family(metrics_page *page, const char *name, const char *type, const char *help) {
    page->family = name;
    fprintf(page->out, "# HELP abreast_%s %s\n# TYPE abreast_%s %s\n", name, help, name, type);
}

static void write_gauge(metrics_page *page, const char *name, const char *help, double value) {
    begin_family(page, name, "gauge", help);
    fprintf(page->out, "abreast_%s %.15g\n", name, value);
}

// `labels` are further ones, each after a comma.
static void write_sample(const metrics_page *page, const char *suffix, const serve_tally *model,
                         const char *labels, double value) {
    fprintf(page->out, "abreast_%s%s{model=\"", page->family, suffix);
    for (const char *at = model->name; *at; at++) {
        if (strchr("\\\"\n", *at))
            fputc('\\', page->out);
        fputc(*at == '\n' ? 'n' : *at, page->out);
    }
    fprintf(page->out, "\"%s} %.15g\n", labels, value);
}

static void write_totals(metrics_page *page) {
    static const struct total {
        const char *name, *type, *help;
        size_t field;
        double unit;
    } totals[] = {
        {"requests_total", "counter", "Requests that left the queue.", offsetof(ab_stats, requests), 1},
        {"request_failures_total", "counter", "Of those, the ones that failed, expired or were cancelled.",
         offsetof(ab_stats, failures), 1},
        {"queued_requests", "gauge", "Requests waiting for the device.", offsetof(ab_stats, queued), 1},
        {"queued_seconds_total", "counter", "Time that requests waited.", offsetof(ab_stats, queued_ns),
         1e-9},
    };
    for (const struct total *total = totals; total < totals + sizeof totals / sizeof *totals; total++) {
        begin_family(page, total->name, total->type, total->help);
        for (const serve_tally *model = page->tallies; model->name; model++) {
            uint64_t value;
            memcpy(&value, (const char *)&model->stats + total->field, sizeof value);
            write_sample(page, "", model, "", (double)value * total->unit);
        }
    }
}

static void write_batches(metrics_page *page) {
    begin_family(page, "batches_total", "counter", "Batches, by their requests, rounded up to a power of 2.");
    for (const serve_tally *model = page->tallies; model->name; model++) {
        for (int bin = 0; bin < AB_BATCH_SIZE_BINS; bin++) {
            char labels[32];
            snprintf(labels, sizeof labels, ",size=\"%d\"", 1 << bin);
            write_sample(page, "", model, labels, (double)model->stats.batch_sizes[bin]);
        }
    }
}

static void write_unmerged(metrics_page *page) {
    begin_family(page, "unmerged_requests_total", "counter", "Requests that ran alone, by the reason.");
    for (const serve_tally *model = page->tallies; model->name; model++) {
        const ab_stats *stats = &model->stats;
        write_sample(page, "", model, ",reason=\"model\"", (double)stats->unmerged_by_model);
        write_sample(page, "", model, ",reason=\"shape\"", (double)stats->unmerged_by_shape);
        write_sample(page, "", model, ",reason=\"size\"", (double)stats->unmerged_by_size);
        write_sample(page, "", model, ",reason=\"alone\"", (double)stats->unmerged_alone);
    }
}

static void write_latencies(metrics_page *page) {
    begin_family(page, "request_duration_seconds", "histogram", "From entering the queue to completion.");
    for (const serve_tally *model = page->tallies; model->name; model++) {
        const ab_stats *stats = &model->stats;
        uint64_t count = 0;
        for (int bin = 0; bin < AB_LATENCY_BINS - 1; bin++) {
            char labels[32];
            snprintf(labels, sizeof labels, ",le=\"%.9g\"", (1 << bin) * 1e-6);
            write_sample(page, "_bucket", model, labels, (double)(count += stats->latencies[bin]));
        }
        write_sample(page, "_bucket", model, ",le=\"+Inf\"", (double)stats->requests);
        write_sample(page, "_sum", model, "", (double)(stats->queued_ns + stats->running_ns) * 1e-9);
        write_sample(page, "_count", model, "", (double)stats->requests);
    }
}

static void write_versions(metrics_page *page) {
    begin_family(page, "model_versions", "gauge",
                 "Loaded versions that serve, or that are replaced and still held.");
    for (const serve_tally *model = page->tallies; model->name; model++) {
        write_sample(page, "", model, ",state=\"serving\"", model->serving);
        write_sample(page, "", model, ",state=\"replaced\"", model->replaced);
    }
}

static double reserved_bytes(ab_device *device) {
    ab_memory_stats memory = AB_MEMORY_STATS_INIT;
    ab_device_memory_stats(device, AB_MEMORY_DEVICE, &memory);
    return (double)memory.reserved;
}

static double is_up(ab_device *device) {
    return ab_device_health(device) == AB_OK;
}

// Two instances of one device have the same name, so a second label tells them apart.
static void write_devices(const metrics_page *page, const serve_placements *placements,
                          double (*measure)(ab_device *)) {
    ab_device *device;
    for (size_t i = 0; (device = ab_serve_single_device(placements, i)); i++)
        fprintf(page->out, "abreast_%s{device=\"%s\",index=\"%zu\"} %.15g\n", page->family,
                ab_device_name(device), i, measure(device));
}

static void write_loads(metrics_page *page, const serve_loader *loader) {
    begin_family(page, "loads_total", "counter", "Loads and reloads of models, by their outcome.");
    fprintf(page->out,
            "abreast_loads_total{outcome=\"loaded\"} %lu\nabreast_loads_total{outcome=\"failed\"} %lu\n",
            atomic_load_explicit(&loader->loads, memory_order_relaxed),
            atomic_load_explicit(&loader->failed_loads, memory_order_relaxed));
}

static void write_server(metrics_page *page, serve_server *server) {
    begin_family(page, "http_replies_total", "counter", "Replies by status; 499 if the client had left.");
    for (int status = SERVE_OK; status < SERVE_STATUS_END; status++) {
        unsigned long count = atomic_load_explicit(&server->replies[status], memory_order_relaxed);
        if (count > 0)
            fprintf(page->out, "abreast_%s{code=\"%d\"} %lu\n", page->family, status, count);
    }
    write_gauge(page, "http_connections", "Open connections that count towards the limit.",
                atomic_load_explicit(&server->connections, memory_order_relaxed));
    write_gauge(page, "http_held_bytes", "Memory of requests and replies.",
                (double)atomic_load_explicit(&server->budget.held, memory_order_relaxed));
    write_gauge(page, "sequences", "Sequences that are under way.",
                ab_serve_count_sequences(&server->sequences));
    begin_family(page, "log_dropped_lines_total", "counter", "Lines for which the log had no room.");
    fprintf(page->out, "abreast_%s %.15g\n", page->family, (double)ab_serve_log_dropped());
    begin_family(page, "device_memory_bytes", "gauge", "Weights, activations and caches.");
    write_devices(page, &server->placements, reserved_bytes);
    begin_family(page, "device_up", "gauge", "0 once the device is lost.");
    write_devices(page, &server->placements, is_up);
}

char *ab_serve_metrics(serve_server *server) {
    char *text = NULL;
    size_t size;
    serve_tally *tallies = ab_serve_tallies_create(&server->catalog);
    metrics_page page = {.out = tallies ? open_memstream(&text, &size) : NULL, .tallies = tallies};
    if (!page.out) {
        ab_serve_tallies_destroy(tallies);
        return NULL;
    }
    write_totals(&page);
    write_batches(&page);
    write_unmerged(&page);
    write_latencies(&page);
    write_versions(&page);
    write_loads(&page, &server->loader);
    write_server(&page, server);
    ab_serve_tallies_destroy(tallies);
    bool failed = ferror(page.out);
    if (fclose(page.out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}

#include "base/tracker.h"

#include <stdio.h>
#include <string.h>

#include "os/address.h"
#include "os/fork.h"
#include "os/system.h"
#include "os/thread.h"

enum { MOST_LINES = 64, LINE_SIZE = 512, EXIT_REPORT_SIZE = 16384 };

// Counts by kind and site, in fixed space so that reporting cannot fail.
typedef struct tally {
    struct {
        const char *kind;
        const void *site;
        size_t count;
    } lines[MOST_LINES];
    size_t line_count, unlisted, total;
} tally;

static atomic_bool tracking; // relaxed: it publishes nothing
static bool report_at_exit;  // set before main

static ab_mutex lock = AB_MUTEX_INIT(AB_LOCK_LEAF);
static ab_list objects = {&objects, &objects}; // guarded by `lock`
static tally misuses;                          // guarded by `lock`

static void count(tally *counts, const char *kind, const void *site) {
    counts->total++;
    size_t i = 0;
    while (i < counts->line_count && (counts->lines[i].kind != kind || counts->lines[i].site != site))
        i++;
    if (i == MOST_LINES) {
        counts->unlisted++;
        return;
    }
    if (i == counts->line_count)
        counts->line_count++;
    counts->lines[i].kind = kind;
    counts->lines[i].site = site;
    counts->lines[i].count++;
}

void ab_track(ab_tracked *object, const char *type, const void *site) {
    if (!atomic_load_explicit(&tracking, memory_order_relaxed))
        return;
    object->type = type;
    object->site = site;
    object->generation = ab_fork_generation();
    ab_mutex_lock(&lock);
    ab_list_append(&objects, &object->link);
    ab_mutex_unlock(&lock);
}

void ab_untrack(ab_tracked *object) {
    if (!object->type || object->generation != ab_fork_generation())
        return;
    ab_mutex_lock(&lock);
    ab_list_remove(&object->link);
    ab_mutex_unlock(&lock);
    object->type = NULL;
}

void ab_track_misuse(const char *what, const void *site) {
    if (!atomic_load_explicit(&tracking, memory_order_relaxed))
        return;
    ab_mutex_lock(&lock);
    count(&misuses, what, site);
    ab_mutex_unlock(&lock);
}

void ab_tracker_enable(bool enabled) {
    ab_mutex_lock(&lock);
    misuses = (tally){0};
    atomic_store_explicit(&tracking, enabled, memory_order_relaxed);
    ab_mutex_unlock(&lock);
}

// Appends to a string of at most `size` bytes.
static void describe(const tally *counts, const char *heading, char *text, size_t size) {
    for (size_t i = 0; i < counts->line_count; i++) {
        char site[LINE_SIZE];
        ab_call_site_text(counts->lines[i].site, site, sizeof(site));
        size_t used = strlen(text);
        snprintf(text + used, size - used, "%s: %zu x %s, from %s\n", heading, counts->lines[i].count,
                 counts->lines[i].kind, site);
    }
    size_t used = strlen(text);
    if (counts->unlisted)
        snprintf(text + used, size - used, "%s: %zu more, from other sites\n", heading, counts->unlisted);
}

size_t ab_tracker_report(char *text, size_t size) {
    tally alive = {0};
    ab_mutex_lock(&lock);
    tally misused = misuses;
    AB_LIST_FOR_EACH (link, &objects) {
        const ab_tracked *object = AB_CONTAINER_OF(link, ab_tracked, link);
        count(&alive, object->type, object->site);
    }
    ab_mutex_unlock(&lock);

    if (text && size > 0) {
        text[0] = '\0';
        describe(&alive, "alive", text, size);
        describe(&misused, "misuse", text, size);
    }
    return alive.total + misused.total;
}

// A child tracks only its own objects.
static void start_afresh(void) {
    ab_mutex_init(&lock, AB_LOCK_LEAF);
    ab_list_init(&objects);
    misuses = (tally){0};
}

__attribute__((constructor)) static void set_up(void) {
    ab_fork_watch(NULL, NULL, start_afresh);
    const char *value = ab_environment("ABREAST_TRACK");
    report_at_exit = value && *value && strcmp(value, "0") != 0;
    if (report_at_exit)
        ab_tracker_enable(true);
}

__attribute__((destructor)) static void report(void) {
    static char text[EXIT_REPORT_SIZE];
    if (report_at_exit && ab_tracker_report(text, sizeof(text)) > 0)
        fprintf(stderr, "Abreast's tracker, at exit:\n%s", text);
}

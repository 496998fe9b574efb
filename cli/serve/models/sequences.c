#define _XOPEN_SOURCE 700 // for tsearch
#include "serve/models/sequences.h"

#include <search.h>
#include <stdlib.h>

#include "common/clock.h"

void ab_serve_sequences_init(serve_sequences *table, serve_catalog *catalog, int most, int64_t timeout) {
    *table = (serve_sequences){.catalog = catalog, .most = most, .timeout = timeout};
    pthread_mutex_init(&table->lock, NULL);
}

static int compare(const void *one, const void *other) {
    const serve_sequence *a = one, *b = other;
    int order = strcmp(a->id, b->id);
    return order != 0 ? order : strcmp(a->model->name.text, b->model->name.text);
}

static serve_sequence *find_locked(const serve_sequences *table, const serve_sequence *key) {
    serve_sequence *const *found = tfind(key, &table->tree, compare);
    return found ? *found : NULL;
}

static bool is_unloaded(const serve_sequence *sequence) {
    return atomic_load_explicit(&sequence->model->is_unloaded, memory_order_relaxed);
}

// A sequence that is neither listed nor has requests joins `*finished`, to be destroyed outside the lock.
static void unlist_locked(serve_sequences *table, serve_sequence *sequence, serve_sequence **finished) {
    if (sequence->is_listed) {
        tdelete(sequence, &table->tree, compare);
        *(sequence->previous ? &sequence->previous->next : &table->first) = sequence->next;
        if (sequence->next)
            sequence->next->previous = sequence->previous;
    }
    table->count -= sequence->is_listed || sequence->is_starting;
    sequence->is_listed = sequence->is_starting = false;
    if (sequence->requests == 0) {
        sequence->next = *finished;
        *finished = sequence;
    }
}

static void destroy_all(const serve_sequences *table, serve_sequence *sequence) {
    for (serve_sequence *next; sequence; sequence = next) {
        next = sequence->next;
        ab_state_release(sequence->state);
        ab_serve_release_model(table->catalog, sequence->model);
        free(sequence);
    }
}

// One that will replace another may pass the limit until it does.
static bool take_place(serve_sequences *table, serve_sequence *sequence, serve_http_error *error) {
    pthread_mutex_lock(&table->lock);
    bool has_room = table->count < table->most || find_locked(table, sequence);
    sequence->is_starting = has_room;
    table->count += has_room;
    pthread_mutex_unlock(&table->lock);
    return has_room ||
           AB_SERVE_FAIL(error, SERVE_UNAVAILABLE,
                         "overloaded: the server has %d sequences (--max-sequences)", table->most);
}

static serve_sequence *start(serve_sequences *table, const serve_sequence *key, serve_http_error *error) {
    serve_sequence *sequence = malloc(sizeof *sequence);
    if (!sequence) {
        (void)AB_SERVE_NO_MEMORY(error);
        return NULL;
    }
    *sequence = *key;
    ab_serve_retain_model(sequence->model);
    if (ab_serve_check(error, ab_model_new_state(sequence->model->model, &sequence->state)) &&
        take_place(table, sequence, error))
        return sequence;
    destroy_all(table, sequence);
    return NULL;
}

// A sequence that cannot be listed ends with its first step, and the next is told that it has.
void ab_serve_list_sequence(serve_sequences *table, serve_sequence *sequence) {
    serve_sequence *finished = NULL;
    pthread_mutex_lock(&table->lock);
    serve_sequence *earlier = find_locked(table, sequence);
    if (earlier)
        unlist_locked(table, earlier, &finished);
    if (!is_unloaded(sequence) && tsearch(sequence, &table->tree, compare)) {
        sequence->is_starting = false;
        sequence->is_listed = true;
        sequence->next = table->first;
        if (table->first)
            table->first->previous = sequence;
        table->first = sequence;
    }
    pthread_mutex_unlock(&table->lock);
    destroy_all(table, finished);
}

serve_sequence *ab_serve_join_sequence(serve_sequences *table, serve_model *model, const serve_step *step,
                                       serve_http_error *error) {
    serve_sequence key = {.model = model, .requests = 1};
    memcpy(key.id, step->id, sizeof key.id);
    if (step->starts)
        return start(table, &key, error);
    pthread_mutex_lock(&table->lock);
    serve_sequence *sequence = find_locked(table, &key);
    if (sequence)
        sequence->requests++;
    pthread_mutex_unlock(&table->lock);
    if (!sequence)
        ab_serve_report(
            error, SERVE_BAD_REQUEST,
            "the sequence '%s' has not started, has ended or was idle for too long; its first request "
            "needs 'sequence_start'",
            step->id);
    return sequence;
}

void ab_serve_leave_sequence(serve_sequences *table, serve_sequence *sequence, bool ends) {
    serve_sequence *finished = NULL;
    int64_t now = ab_cli_now();
    pthread_mutex_lock(&table->lock);
    sequence->requests--;
    sequence->idle_since = now;
    if (ends || !sequence->is_listed)
        unlist_locked(table, sequence, &finished);
    pthread_mutex_unlock(&table->lock);
    destroy_all(table, finished);
}

void ab_serve_expire_sequences(serve_sequences *table) {
    serve_sequence *finished = NULL;
    int64_t now = ab_cli_now();
    pthread_mutex_lock(&table->lock);
    for (serve_sequence *sequence = table->first, *next; sequence; sequence = next) {
        next = sequence->next;
        int64_t own = sequence->model->sequence_timeout, timeout = own ? own : table->timeout;
        if (is_unloaded(sequence) || (sequence->requests == 0 && now - sequence->idle_since >= timeout))
            unlist_locked(table, sequence, &finished);
    }
    pthread_mutex_unlock(&table->lock);
    destroy_all(table, finished);
}

int ab_serve_count_sequences(serve_sequences *table) {
    pthread_mutex_lock(&table->lock);
    int count = table->count;
    pthread_mutex_unlock(&table->lock);
    return count;
}

void ab_serve_sequences_deinit(serve_sequences *table) {
    serve_sequence *finished = NULL;
    while (table->first)
        unlist_locked(table, table->first, &finished);
    destroy_all(table, finished);
    pthread_mutex_destroy(&table->lock);
}

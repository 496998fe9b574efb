// Triton's sequences: each is a state under a model's name and a client's id. A sequence keeps the model that
// it started on, since its state means nothing to other weights.
#ifndef ABREAST_SERVE_SEQUENCES_H
#define ABREAST_SERVE_SEQUENCES_H

#include "serve/models/catalog.h"

enum { SERVE_MAX_SEQUENCE_ID = 128 };

// What a request says about its sequence.
typedef struct serve_step {
    char id[SERVE_MAX_SEQUENCE_ID + 1]; // empty if it has none
    bool starts, ends;
} serve_step;

typedef struct serve_sequence {
    // Immutable.
    serve_model *model; // retained
    ab_state *state;
    char id[SERVE_MAX_SEQUENCE_ID + 1];

    // The table's lock.
    struct serve_sequence *previous, *next;
    bool is_starting, is_listed;
    int requests; // that have joined, and not left
    int64_t idle_since;
} serve_sequence;

typedef struct serve_sequences {
    serve_catalog *catalog; // these three are immutable
    int most;
    int64_t timeout;

    pthread_mutex_t lock;  // nothing is taken under it
    void *tree;            // `lock`: of `tsearch`, whose time no choice of ids can spoil
    serve_sequence *first; // `lock`
    int count;             // `lock`: those that are listed or starting
} serve_sequences;

// By `deinit`, every request must have left. The other functions are for any thread.
void ab_serve_sequences_init(serve_sequences *table, serve_catalog *catalog, int most, int64_t timeout);
void ab_serve_sequences_deinit(serve_sequences *table);

// Makes a sequence on `model` for a step that starts one; or finds the step's, on whichever model of that
// name it started. It stays valid until the request leaves it.
serve_sequence *ab_serve_join_sequence(serve_sequences *table, serve_model *model, const serve_step *step,
                                       serve_http_error *error);
void ab_serve_leave_sequence(serve_sequences *table, serve_sequence *sequence, bool ends);

// Once its first step has been accepted, a new sequence takes the place of any with its id.
void ab_serve_list_sequence(serve_sequences *table, serve_sequence *sequence);

// Ends the sequences that have been idle for too long, and those whose model has been unloaded.
void ab_serve_expire_sequences(serve_sequences *table);

int ab_serve_count_sequences(serve_sequences *table);

#endif

// The one way by which other threads reach a loop or the loader. Posting never allocates, fails or waits for
// the receiver.
#ifndef ABREAST_SERVE_MAILBOX_H
#define ABREAST_SERVE_MAILBOX_H

#include <pthread.h>
#include <stdbool.h>

typedef struct serve_message {
    struct serve_message *next;
} serve_message;

typedef struct serve_mailbox {
    int eventfd; // readable while there is something to collect
    pthread_mutex_t lock;
    serve_message *first, **end; // `lock`
    bool is_closed;              // `lock`
} serve_mailbox;

// Fails with errno set, and needs `deinit` even then.
bool ab_serve_mailbox_init(serve_mailbox *mailbox);
void ab_serve_mailbox_deinit(serve_mailbox *mailbox);

void ab_serve_post(serve_mailbox *mailbox, serve_message *message);

// Tells the receiver that nothing more will come.
void ab_serve_mailbox_close(serve_mailbox *mailbox);

// Takes all the messages, oldest first.
serve_message *ab_serve_collect(serve_mailbox *mailbox, bool *is_closed);

#endif

// The eventfd is written under the lock. So once a message has been collected, its sender has finished with
// the mailbox, and the receiver may destroy it.
#include "serve/support/mailbox.h"

#include <sys/eventfd.h>
#include <unistd.h>

bool ab_serve_mailbox_init(serve_mailbox *mailbox) {
    *mailbox = (serve_mailbox){.end = &mailbox->first};
    pthread_mutex_init(&mailbox->lock, NULL);
    mailbox->eventfd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return mailbox->eventfd >= 0;
}

void ab_serve_mailbox_deinit(serve_mailbox *mailbox) {
    if (mailbox->eventfd >= 0)
        close(mailbox->eventfd);
    pthread_mutex_destroy(&mailbox->lock);
}

void ab_serve_post(serve_mailbox *mailbox, serve_message *message) {
    pthread_mutex_lock(&mailbox->lock);
    if (!mailbox->first)
        eventfd_write(mailbox->eventfd, 1);
    message->next = NULL;
    *mailbox->end = message;
    mailbox->end = &message->next;
    pthread_mutex_unlock(&mailbox->lock);
}

void ab_serve_mailbox_close(serve_mailbox *mailbox) {
    pthread_mutex_lock(&mailbox->lock);
    mailbox->is_closed = true;
    eventfd_write(mailbox->eventfd, 1);
    pthread_mutex_unlock(&mailbox->lock);
}

serve_message *ab_serve_collect(serve_mailbox *mailbox, bool *is_closed) {
    pthread_mutex_lock(&mailbox->lock);
    eventfd_read(mailbox->eventfd, &(eventfd_t){0});
    serve_message *messages = mailbox->first;
    mailbox->first = NULL;
    mailbox->end = &mailbox->first;
    *is_closed = mailbox->is_closed;
    pthread_mutex_unlock(&mailbox->lock);
    return messages;
}

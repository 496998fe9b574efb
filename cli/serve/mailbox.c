// The bell is rung under the lock, so a loop that has collected a letter may go without waiting for its
// sender.
#include "mailbox.h"

#include <sys/eventfd.h>
#include <unistd.h>

bool ab_serve_mailbox_init(serve_mailbox *mailbox) {
    *mailbox = (serve_mailbox){.end = &mailbox->first};
    pthread_mutex_init(&mailbox->lock, NULL);
    mailbox->bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return mailbox->bell >= 0;
}

void ab_serve_mailbox_deinit(serve_mailbox *mailbox) {
    if (mailbox->bell >= 0)
        close(mailbox->bell);
    pthread_mutex_destroy(&mailbox->lock);
}

void ab_serve_post(serve_mailbox *mailbox, serve_letter *letter) {
    pthread_mutex_lock(&mailbox->lock);
    if (!mailbox->first)
        eventfd_write(mailbox->bell, 1);
    letter->next = NULL;
    *mailbox->end = letter;
    mailbox->end = &letter->next;
    pthread_mutex_unlock(&mailbox->lock);
}

void ab_serve_mailbox_close(serve_mailbox *mailbox) {
    pthread_mutex_lock(&mailbox->lock);
    mailbox->is_closed = true;
    eventfd_write(mailbox->bell, 1);
    pthread_mutex_unlock(&mailbox->lock);
}

serve_letter *ab_serve_collect(serve_mailbox *mailbox, bool *is_closed) {
    pthread_mutex_lock(&mailbox->lock);
    eventfd_read(mailbox->bell, &(eventfd_t){0});
    serve_letter *letters = mailbox->first;
    mailbox->first = NULL;
    mailbox->end = &mailbox->first;
    *is_closed = mailbox->is_closed;
    pthread_mutex_unlock(&mailbox->lock);
    return letters;
}

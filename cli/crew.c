#include "crew.h"

#include <pthread.h>
#include <stdlib.h>

#include "clock.h"
#include "console.h"

typedef struct crew {
    const cli_crew_job *job;
    pthread_mutex_t lock; // guards the rest
    pthread_cond_t let_go, all_done;
    enum { HELD, WORKING, DISMISSED } state;
    int64_t start;
    int next_thread, done;
} crew;

static void *serve(void *argument) {
    crew *self = argument;
    pthread_mutex_lock(&self->lock);
    int thread = self->next_thread++;
    while (self->state == HELD)
        pthread_cond_wait(&self->let_go, &self->lock);
    bool works = self->state == WORKING;
    int64_t start = self->start;
    pthread_mutex_unlock(&self->lock);

    if (works)
        self->job->work(self->job->context, thread, start);

    pthread_mutex_lock(&self->lock);
    if (++self->done == self->job->threads)
        pthread_cond_signal(&self->all_done);
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

// On the wall clock, which is the only one that a condition has on macOS. Nothing is measured by it.
static struct timespec next_showing(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t nanoseconds = now.tv_nsec + AB_CLI_SECOND / 5;
    return (struct timespec){now.tv_sec + nanoseconds / AB_CLI_SECOND, nanoseconds % AB_CLI_SECOND};
}

static void supervise(crew *self, bool complete) {
    pthread_mutex_lock(&self->lock);
    self->state = complete ? WORKING : DISMISSED;
    int64_t start = self->start = ab_cli_now();
    pthread_cond_broadcast(&self->let_go);
    while (complete && self->job->show_progress && self->done < self->job->threads) {
        pthread_mutex_unlock(&self->lock);
        self->job->show_progress(self->job->context, ab_cli_now() - start);
        struct timespec deadline = next_showing();
        pthread_mutex_lock(&self->lock);
        if (self->done < self->job->threads)
            pthread_cond_timedwait(&self->all_done, &self->lock, &deadline);
    }
    pthread_mutex_unlock(&self->lock);
}

bool ab_cli_crew_run(const cli_crew_job *job) {
    pthread_t *threads = ab_cli_allocate((size_t)job->threads, sizeof *threads);
    if (!threads)
        return false;
    crew self = {.job = job,
                 .lock = PTHREAD_MUTEX_INITIALIZER,
                 .let_go = PTHREAD_COND_INITIALIZER,
                 .all_done = PTHREAD_COND_INITIALIZER};

    int made = 0;
    while (made < job->threads && pthread_create(&threads[made], NULL, serve, &self) == 0)
        made++;
    supervise(&self, made == job->threads);
    for (int i = 0; i < made; i++)
        pthread_join(threads[i], NULL);

    pthread_cond_destroy(&self.all_done);
    pthread_cond_destroy(&self.let_go);
    pthread_mutex_destroy(&self.lock);
    free(threads);
    return made == job->threads || AB_CLI_FAIL("the system gave only %d of %d threads", made, job->threads);
}

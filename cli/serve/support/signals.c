#include "serve/support/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/console.h"

static int hangups, stops; // each is set before its handler is installed

static void count_signal(int number) {
    int saved = errno;
    if (write(number == SIGHUP ? hangups : stops, &(eventfd_t){1}, sizeof(eventfd_t)) < 0)
        errno = saved;
}

static void end_at_once(int number) {
    (void)number;
    _Exit(EXIT_FAILURE);
}

static bool handle(int number, void (*handler)(int)) {
    return sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL) == 0;
}

static int report_failure(void) {
    ab_cli_system_error("catch", "signals");
    return -1;
}

int ab_serve_catch_hangups(void) {
    hangups = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return hangups >= 0 && handle(SIGHUP, count_signal) && handle(SIGPIPE, SIG_IGN) &&
                   handle(SIGTERM, end_at_once) && handle(SIGINT, end_at_once)
               ? hangups
               : report_failure();
}

int ab_serve_catch_stops(void) {
    stops = eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK | EFD_CLOEXEC);
    return stops >= 0 && handle(SIGTERM, count_signal) && handle(SIGINT, count_signal) ? stops
                                                                                       : report_failure();
}

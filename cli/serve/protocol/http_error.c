#include "serve/protocol/http_error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void ab_serve_report(serve_http_error *error, serve_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->status = status;
}

void ab_serve_locate(serve_http_error *error, const char *role, const char *name) {
    serve_http_error inner = *error;
    ab_serve_report(error, inner.status, "%s '%.200s': %s", role, name, inner.message);
}

// A request that can never fit has no status of its own in the library, so only its message tells it from a
// malformed request, or from a passing lack of memory that a retry may cure.
static bool can_never_fit(ab_status status) {
    return (status == AB_INVALID_ARGUMENT || status == AB_OUT_OF_MEMORY) &&
           strstr(ab_error_message(), "the request needs ");
}

static serve_status status_for(ab_status status) {
    if (can_never_fit(status))
        return SERVE_TOO_LARGE;
    switch (status) {
    case AB_INVALID_ARGUMENT:
    case AB_UNSUPPORTED: return SERVE_BAD_REQUEST;
    case AB_CANCELLED: return SERVE_CLIENT_LEFT;
    case AB_UNAVAILABLE:
    case AB_OUT_OF_MEMORY:
    case AB_EXHAUSTED:
    case AB_TIMED_OUT:
    case AB_DEVICE_ERROR:
    case AB_CLOSED: return SERVE_UNAVAILABLE;
    default: return SERVE_INTERNAL_ERROR;
    }
}

bool ab_serve_check(serve_http_error *error, ab_status status) {
    return status == AB_OK || AB_SERVE_FAIL(error, status_for(status), "%s", ab_error_message());
}

bool ab_serve_check_load(serve_http_error *error, ab_status status) {
    bool may_pass = status == AB_OUT_OF_MEMORY || status == AB_EXHAUSTED || status == AB_DEVICE_ERROR;
    return status == AB_OK ||
           AB_SERVE_FAIL(error, may_pass ? SERVE_UNAVAILABLE : SERVE_BAD_REQUEST, "%s", ab_error_message());
}

bool ab_serve_cannot_read(serve_http_error *error, const char *path) {
    char reason[128] = "";
    strerror_r(errno, reason, sizeof reason);
    return AB_SERVE_REFUSE(error, "cannot read %.500s: %s", path, reason);
}

// An HTTP status and a message that say why a request is refused. A function that takes one fills it in when
// it returns false or NULL.
#ifndef ABREAST_SERVE_HTTP_ERROR_H
#define ABREAST_SERVE_HTTP_ERROR_H

#include <abreast/abreast.h>

typedef enum serve_status {
    SERVE_OK = 200,
    SERVE_BAD_REQUEST = 400,
    SERVE_UNAUTHORIZED = 401,
    SERVE_FORBIDDEN = 403,
    SERVE_NOT_FOUND = 404,
    SERVE_WRONG_METHOD = 405,
    SERVE_TOO_LARGE = 413,
    SERVE_WRONG_ENCODING = 415,
    SERVE_CLIENT_LEFT = 499, // nginx's code
    SERVE_INTERNAL_ERROR = 500,
    SERVE_NOT_IMPLEMENTED = 501,
    SERVE_UNAVAILABLE = 503,
    SERVE_STATUS_END
} serve_status;

typedef struct serve_http_error {
    serve_status status; // 0 while there is no error
    char message[1024];  // any bytes: it may quote the client
} serve_http_error;

void ab_serve_report(serve_http_error *error, serve_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define AB_SERVE_FAIL(error, status, ...) (ab_serve_report(error, status, __VA_ARGS__), false)
#define AB_SERVE_REFUSE(error, ...) AB_SERVE_FAIL(error, SERVE_BAD_REQUEST, __VA_ARGS__)
#define AB_SERVE_NO_MEMORY(error) AB_SERVE_FAIL(error, SERVE_UNAVAILABLE, "the server is out of memory")

// Puts, say, "input 'x': " before the message.
void ab_serve_locate(serve_http_error *error, const char *role, const char *name);

// Whether the library's call succeeded: one for a request, or one that loads a model.
bool ab_serve_check(serve_http_error *error, ab_status status);
bool ab_serve_check_load(serve_http_error *error, ab_status status);

// Reports errno's cause, and returns false.
bool ab_serve_cannot_read(serve_http_error *error, const char *path);

#endif

// Why a request is refused. A function that takes a problem fills it in when it returns false or NULL.
#ifndef ABREAST_SERVE_PROBLEM_H
#define ABREAST_SERVE_PROBLEM_H

#include <abreast/abreast.h>

typedef enum serve_status {
    SERVE_OK = 200,
    SERVE_BAD_REQUEST = 400,
    SERVE_UNAUTHORIZED = 401,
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

typedef struct serve_problem {
    serve_status status; // 0 while there is no problem
    char message[1024];  // any bytes: it may quote the client
} serve_problem;

void ab_serve_report(serve_problem *problem, serve_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define AB_SERVE_FAIL(problem, status, ...) (ab_serve_report(problem, status, __VA_ARGS__), false)
#define AB_SERVE_REFUSE(problem, ...) AB_SERVE_FAIL(problem, SERVE_BAD_REQUEST, __VA_ARGS__)
#define AB_SERVE_NO_MEMORY(problem) AB_SERVE_FAIL(problem, SERVE_UNAVAILABLE, "the server is out of memory")

// Puts, say, "input 'x': " before the message.
void ab_serve_locate(serve_problem *problem, const char *role, const char *name);

// Whether the library's call succeeded.
bool ab_serve_check(serve_problem *problem, ab_status status);

#endif

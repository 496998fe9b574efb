// Release scopes, which own the temporaries of one operation. The rules shared by all declarations are in
// abreast.h, except that a scope belongs to the thread that began it.
//
// Scopes nest. Whatever must outlive one is retained. Nothing is released when a thread exits: a scope that
// is left open leaks, and the tracker lists it.
//
// On macOS a scope is also an Objective-C autorelease pool, so it must nest with the program's own pools.
#ifndef ABREAST_SCOPE_H
#define ABREAST_SCOPE_H

#include <abreast/tensor.h>

typedef struct ab_scope {
    uint64_t id; // 0 for no scope
} ab_scope;

// Begins a scope, which the calling thread must end.
AB_API ab_status ab_scope_begin(ab_scope *scope);

// Ends a scope and releases what it owns, newest first. It never allocates, accepts an id of 0, and fails
// only on misuse, with AB_INVALID_ARGUMENT: scopes still open inside this one are ended too, and one that is
// not open on the calling thread is left alone. A release may use scopes of its own, but cannot end one
// around it.
AB_API ab_status ab_scope_end(ab_scope scope);

// Hand one reference to the calling thread's innermost scope, which will call `release(object)` or release
// the tensor. After a failure, such as there being no scope, the reference is still the caller's.
AB_API ab_status ab_scope_add(void (*release)(void *object), void *object);
AB_API ab_status ab_scope_add_tensor(ab_tensor *tensor);

#endif

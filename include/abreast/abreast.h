// Abreast runs one neural network from many threads at once.
//
// Rules that hold for every declaration unless it says otherwise:
//
//   Threads    Any function may be called from any thread at any time, with no lock in the caller.
//   Ownership  Objects are reference counted. A function whose last parameter is `T **` gives the caller one
//              reference, to be dropped with the type's `release`. Other arguments are borrowed for the call.
//              An object keeps alive whatever it needs, so objects may be released in any order.
//   Failure    A function that returns `ab_status` is all-or-nothing: on failure it has changed nothing, its
//              result is NULL, and `ab_error_message` says why. Every other function cannot fail.
//              `release` accepts NULL and never allocates.
//   Options    Option structs begin with their own size, so that they can grow. Start from the `_INIT` macro,
//              or pass NULL for the defaults. Zero is always a field's default.
#ifndef ABREAST_ABREAST_H
#define ABREAST_ABREAST_H

#include <abreast/device.h>
#include <abreast/event.h>
#include <abreast/function.h>
#include <abreast/future.h>
#include <abreast/memory.h>
#include <abreast/model.h>
#include <abreast/profile.h>
#include <abreast/scope.h>
#include <abreast/state.h>
#include <abreast/status.h>
#include <abreast/stream.h>
#include <abreast/tensor.h>
#include <abreast/trace.h>
#include <abreast/tracker.h>

#endif

// Futures: requests that run while the caller goes on. The rules shared by all declarations are in abreast.h.
//
// An accepted request completes exactly once, whether or not anyone waits; a refused one never does.
#ifndef ABREAST_FUTURE_H
#define ABREAST_FUTURE_H

#include <abreast/state.h>
#include <abreast/stream.h>

typedef struct ab_future ab_future;

// Runs once, normally on a thread of the library's, after the request has completed and with no lock held.
// `future` is borrowed. It may call the library, and wait for any future. For as long as it runs it delays
// the device's other callbacks, the expiry of queued requests and the freeing of idle memory. It must return:
// no C++ exception and no longjmp may leave it.
typedef void ab_future_callback(ab_future *future, void *context);

typedef struct ab_submit_options {
    size_t size;
    // If it is still queued after this long it fails with AB_TIMED_OUT, and is never launched. 0 sets no
    // limit; a negative time has already run out.
    ab_timeout start_within;
    ab_timeout wait_for_room; // how long to block on a full queue before refusing with AB_EXHAUSTED
    ab_future_callback *callback;
    void *context;
    int64_t priority;        // from -100 to 100, or clamped to that; each level is a head start of 50 ms
    ab_memory output_memory; // where the library makes the outputs that the caller does not supply
    // For a caller that waits for the future next. The request is treated as one of `ab_model_run`: it needs
    // no room in the queue, takes no `start_within`, and may run on the calling thread before the call
    // returns.
    bool run_here;
    // With `run_here`, the calling thread runs the request only if one as large has taken under 0.1 s before.
    // That keeps the caller free to cancel a long request, as Python's main thread must be for Ctrl-C.
    bool only_if_brief;
    uint8_t reserved[2];
    // NULL, or the state that the request continues; see `ab_model_step`. The request retains it.
    ab_state *state;
} ab_submit_options;
// clang-format off
#define AB_SUBMIT_OPTIONS_INIT {sizeof(ab_submit_options), 0, 0, NULL, NULL, 0, AB_MEMORY_HOST, false, false, {0}, NULL}
// clang-format on

// Checks and queues a request. The arguments are those of `ab_model_run`, except that `outputs` is only read,
// and may be NULL to have them all made. The request retains the tensors; the caller must leave their
// elements alone until it completes. Any thread; the caller owns `*future`, and may release it at once.
AB_API ab_status ab_model_submit(ab_model *model, const ab_input *inputs, size_t input_count,
                                 ab_tensor *const *outputs, size_t output_count,
                                 const ab_submit_options *options, ab_future **future);

// Enqueues a request on a stream of the model's device or of a member of it, after the stream's earlier work
// and before its later work. It is never merged, padded or sliced. Every input and output is a pinned or
// device tensor of the stream's device, and the request retains them. A batch function is AB_UNSUPPORTED, as
// is a model whose report shows several segments, or one whose branches or sizes follow from an input's
// elements. So is a `state`.
//
// Of `options` only the callback, `output_memory` and `wait_for_room` apply. Outputs that the library makes
// are allocated on the stream. If 4,096 of the model's requests are on streams, the call waits for room:
// without limit where `wait_for_room` is 0, and not at all where it is negative.
//
// The future has the request's status, since the stream's later work runs even after an index out of range.
// It completes in order with the stream's callbacks, or sooner if a stream's callback is waiting for a
// request. Any thread; the caller owns `*future`, and may release it at once.
AB_API ab_status ab_model_enqueue(ab_model *model, ab_stream stream, const ab_input *inputs,
                                  size_t input_count, ab_tensor *const *outputs, size_t output_count,
                                  const ab_submit_options *options, ab_future **future);

// Any thread; the caller must hold a reference. Releasing does not cancel.
AB_API void ab_future_retain(ab_future *future);
AB_API void ab_future_release(ab_future *future);

// Whether the request has completed, after waiting up to `timeout`; AB_NO_WAIT polls. Any number of threads.
// A batch function that asks about a request to its own model only polls.
AB_API bool ab_future_wait(ab_future *future, ab_timeout timeout);

// Waits for the request and returns its status, with its message in `ab_error_message`. Any number of
// threads. A batch function gets AB_INVALID_ARGUMENT for a request to its own model that is not complete.
AB_API ab_status ab_future_status(ab_future *future);

// Output `index` of a request that has succeeded, else NULL. One that was enqueued with an `output_memory`
// gives them at once, for the stream's later work. Any thread; the future owns the tensor, so retain it to
// keep it longer.
AB_API ab_tensor *ab_future_output(const ab_future *future, size_t index);

// Whether the request is still waiting to be launched. Any thread.
AB_API bool ab_future_queued(ab_future *future);

// Completes the request with AB_CANCELLED if it has not been launched, and returns whether it did. False
// means that it has started or finished, and its status then tells which way it ended. A running request
// stops at its next slice, segment or loop iteration, or on the CPU between groups of tasks, unless it shares
// its batch with one that is still wanted. A request on a stream always runs. Any thread.
AB_API bool ab_future_cancel(ab_future *future);

// For a program whose callback of `blocked` may be waiting for a later one. Runs the next callback that is
// due on the same device, here and now, and returns whether it did. That frees its request's place in the
// queue. One device's callbacks overlap only if you call this, but each member of a group is a device that
// runs its own. Any number of threads, each with a reference to `blocked`. In a batch function of that device
// it does nothing.
AB_API bool ab_future_run_next_callback(ab_future *blocked);

#endif

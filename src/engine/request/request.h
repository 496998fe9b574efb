// A request: one caller's checked tensors, on their way through the queue and a lane.
#ifndef AB_ENGINE_REQUEST_REQUEST_H
#define AB_ENGINE_REQUEST_REQUEST_H

#include <abreast/stream.h>

#include "base/checked.h"
#include "device/memory/tensor.h"
#include "engine/instance/instance.h"

// Where a request makes the outputs that its caller does not supply. All zero is ordinary memory.
typedef struct ab_output_home {
    ab_memory memory;
    ab_stream stream; // an id of 0 for memory that is on none
} ab_output_home;

// What a request has for one port. Both tensors are retained.
typedef struct ab_port_io {
    ab_tensor *tensor; // the caller's, or an output that was made for the caller
    ab_tensor *bounce; // NULL, or pinned bytes that the lane reads or writes in the tensor's place
} ab_port_io;

enum { AB_FEW_PORTS = 4, AB_MAX_PACKED_TOKENS = 1 << 24 };

// One thread at a time owns a request: its caller, then whoever took it from the queue. The scheduler's lock
// orders the hand-over. It points into itself, so it cannot be moved.
//
// Each cache line that both threads touch costs a small request several percent of its rate. So the fields
// that a merged batch reads come first, up to the outcome's status, and the others follow its message.
typedef struct ab_request {
    ab_instance *instance; // valid until the request completes
    ab_port_io *ports;
    int64_t *symbols;                 // the sizes that it runs with: those of its inputs, or else padded ones
    int64_t rows;                     // 1 unless the model's rows are independent
    double row_bytes;                 // of its ports in one row, plus 1 so that it is never 0
    size_t made_bytes, charged_bytes; // of the outputs that were made, and of those in the memory budget
    ab_time arrival, started;         // the second is 0 until a lane first takes it
    int32_t length;                   // of its rows, if it may be in a packed batch; otherwise 0
    bool is_padded;
    bool is_done; // it needs no more launches, and `outcome` says why
    // Any thread may set it, to stop a request that is running. Relaxed: it carries no data.
    atomic_bool is_cancelled;
    ab_port_io few_ports[AB_FEW_PORTS]; // with `few_symbols`, it spares most requests two allocations
    ab_error outcome;

    size_t input_count, port_count; // as in the model, which may go before the request does
    double bytes;                   // of all its ports, with or without rows
    ab_output_home home;
    // NULL, or what the request was given as, once it has become one for the model's token graph; see
    // tokens.h.
    struct ab_token_request *tokens;
    int64_t rows_done;  // of a request that runs in slices
    int64_t slice_rows; // the most that run at a time; 0 until that has been chosen
    bool has_supplied_outputs;
    bool keeps_state;        // its carried outputs go to a state, and not to its caller
    bool is_specialized;     // its tensors fit the ports, and their values have been read
    bool outputs_cannot_fit; // they were refused for their size, and not for memory that is in use
    int64_t few_symbols[AB_FEW_PORTS];
} ab_request;

static inline const ab_compiled *ab_request_compiled(const ab_request *request) {
    return request->instance->compiled;
}

// Checks the inputs against the model. The outputs are left NULL. `request` must be deinitialised either way.
ab_status ab_request_init(ab_request *request, ab_instance *instance, const ab_input *inputs,
                          size_t input_count);
void ab_request_deinit(ab_request *request);

// The first half of `ab_request_init`, which only takes the inputs that are given.
ab_status ab_request_take_inputs(ab_request *request, ab_instance *instance, const ab_input *inputs,
                                 size_t input_count);
// The second half. It sets the symbols to the sizes of the inputs, which also undoes padding.
ab_status ab_request_bind_symbols(ab_request *request);

// The stages of that, for a request whose state gives some of the inputs. `ab_request_bind_input` reads only
// the tensor's type and shape, and refuses NULL as a missing input.
void ab_request_forget_sizes(ab_request *request);
ab_status ab_request_bind_input(ab_request *request, size_t port, const ab_tensor *tensor);
ab_status ab_request_check_sizes(ab_request *request);

// Gives the request another instance, whose ports it has yet to be given, and releases its tensors.
ab_status ab_request_change_instance(ab_request *request, ab_instance *instance);

// Sets `rows`, `row_bytes`, `bytes` and `length` from the symbols.
ab_status ab_request_measure(ab_request *request);

// Takes the outputs that the caller supplies. `outputs` may be NULL.
ab_status ab_request_take_outputs(ab_request *request, ab_tensor *const *outputs, size_t output_count,
                                  ab_output_home home);
// Checks those, and makes the others, except any that go to a state.
// Where sizes depend on data it makes none, and checks only the sizes that are fixed.
ab_status ab_request_make_outputs(ab_request *request);
// Does the rest of that, once all the symbols are known.
ab_status ab_request_complete_outputs(ab_request *request, const int64_t *symbols);

// Ordinary memory takes no pages until it is written. So the outputs count against the memory budget only
// while a lane is writing them. Before and after that, they are the caller's.
ab_status ab_request_charge_outputs(ab_request *request);
void ab_request_refund_outputs(ab_request *request);

// Whether it is worth going on with: neither the request nor its model has been cancelled.
static inline bool ab_request_is_wanted(const ab_request *request) {
    return !atomic_load_explicit(&request->is_cancelled, memory_order_relaxed) &&
           !atomic_load_explicit(&request->instance->is_cancelled, memory_order_relaxed);
}

// Whether two requests to one batchable model differ only in their rows and, if both may be packed, in
// their length.
bool ab_requests_can_merge(const ab_request *a, const ab_request *b);

// What one launch runs: several whole requests that can merge, or some rows of one.
typedef struct ab_batch {
    ab_request *const *requests;
    size_t count;
    int64_t first_row, rows; // of all the requests' rows, laid end to end
    bool is_packed;          // then the requests are whole, and each has a `length`
} ab_batch;

typedef struct ab_sequence_totals {
    int64_t sequences, tokens, longest;
} ab_sequence_totals;

static inline ab_sequence_totals ab_sequence_totals_with(ab_sequence_totals totals,
                                                         const ab_request *request) {
    return (ab_sequence_totals){totals.sequences + request->rows,
                                totals.tokens + request->rows * request->length,
                                ab_max(totals.longest, request->length)};
}

static inline int64_t ab_batch_rows_of(const ab_batch *batch, size_t index) {
    return batch->count == 1 ? batch->rows : batch->requests[index]->rows;
}

#endif

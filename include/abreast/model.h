// Models: load once, run from any thread. The rules shared by all declarations are in abreast.h.
#ifndef ABREAST_MODEL_H
#define ABREAST_MODEL_H

#include <abreast/tensor.h>

typedef struct ab_model ab_model;

// What to fill an input with when it is made longer.
typedef struct ab_pad {
    const char *name;
    double value;
} ab_pad;

// An output whose value a state (state.h) keeps, and gives to an input in the next step.
typedef struct ab_carry {
    const char *output, *input;
} ab_carry;

// Lets a caller stop a long call. The call asks `requested` between steps of its work, at most every 20 ms,
// on the calling thread and with no lock held. Once that returns true, the call frees what it has made and
// fails with AB_CANCELLED. All zero never stops it.
typedef struct ab_interrupt {
    bool (*requested)(void *context);
    void *context;
} ab_interrupt;

// One input of a request, for a file that is compiled for requests like it. Its type is the file's.
typedef struct ab_example {
    const char *name;
    int rank;
    int64_t shape[AB_MAX_RANK];
    const void *data; // dense, in host memory; read only if there are at most AB_MAX_EXAMPLE_ELEMENTS, and
                      // may be NULL
} ab_example;

#define AB_MAX_EXAMPLE_ELEMENTS 64

typedef struct ab_model_options {
    size_t size;
    // The floating-point type to compute in: AB_FLOAT32, AB_FLOAT16 or AB_BFLOAT16, always with float32 sums.
    // AB_FLOAT8 is AB_FLOAT16, but with FP8 factors in the large matmuls if the GPU has them.
    // AB_DTYPE_NONE keeps the file's. Inputs and outputs keep the file's types either way.
    ab_dtype dtype;
    int max_batch;     // most rows that merging puts in one batch; 0 for the default
    bool no_batching;  // never merge requests
    bool reproducible; // results follow from the inputs alone: neither merging nor random operators vary them
    bool tf32;         // a GPU may use TF32, with 10 bits of mantissa, in float32 GEMMs
    // A file that needs `examples` and has none loads all the same, to tell its ports, and refuses requests.
    bool may_need_examples;
    // The CPU cores that each running request may keep busy; 0 for all the device's. A batch has those of all
    // its requests.
    int threads_per_request;
    // Lets requests of different lengths merge where they cannot be packed: the dynamic axes of these inputs,
    // but for the batch, are filled out to a few sizes, and each output is cut back. It is ignored if packing
    // covers those axes. Otherwise loading fails unless the graph proves that padding leaves the results as
    // they are. Borrowed for the call.
    const ab_pad *pad;
    size_t pad_count;
    ab_interrupt interrupt; // stops the load; not used after it
    // The most bytes of activations and outputs that one request may take at a time; 0 for no limit. A
    // request that needs more fails with AB_INVALID_ARGUMENT, before the memory is allocated.
    size_t request_memory_limit;
    // NULL, or the inputs of one request, for which the file is then specialised as far as it must be. They
    // give the ranks that it leaves open, separate axes that it names alike, and turn the initializers that
    // they name into inputs. An input whose elements must be known, as axes must, becomes a constant and is
    // no longer an input. Borrowed for the call.
    const ab_example *examples;
    size_t example_count;
    // Pairs of ports that carry state, besides those whose names tell. Borrowed for the call.
    const ab_carry *carry;
    size_t carry_count;
} ab_model_options;
// clang-format off
#define AB_MODEL_OPTIONS_INIT \
    {sizeof(ab_model_options), AB_DTYPE_NONE, 0, false, false, false, false, 0, NULL, 0, {NULL, NULL}, 0, NULL, 0, \
     NULL, 0}
// clang-format on

// Loads an ONNX file, with any external data beside it, onto `device` (NULL for "auto"). The files are not
// needed afterwards. Any thread; the caller owns `*model`.
//
// On a group, each member that works gets a copy of the weights. A request runs on the member that holds its
// device tensors or its state, and otherwise on the one with least work. If a member is
// lost, the requests that it is running and those that are tied to it fail, and the others go elsewhere.
AB_API ab_status ab_model_load(ab_device *device, const char *path, const ab_model_options *options,
                               ab_model **model);

// The same from bytes in memory, which are borrowed for the call. Such a model cannot have external data.
AB_API ab_status ab_model_load_memory(ab_device *device, const void *bytes, size_t size,
                                      const ab_model_options *options, ab_model **model);

// Makes a model that has only the named outputs of another, in that order, and computes only what they need.
// It shares the other's weights and keeps it alive, but has a queue and statistics of its own, and is closed
// by itself. Any thread; the caller owns `*selection`.
AB_API ab_status ab_model_select_outputs(ab_model *model, const char *const *names, size_t count,
                                         ab_model **selection);

// Any thread; the caller must hold a reference. Submitted requests hold their own, and still complete.
AB_API void ab_model_retain(ab_model *model);
AB_API void ab_model_release(ab_model *model);

// One input or output of a model.
typedef struct ab_port {
    const char *name;
    ab_dtype dtype;
    int rank; // -1 if it is not declared, which takes `may_need_examples` or `ab_model_overridable`
    int64_t shape[AB_MAX_RANK];          // -1 where the size is dynamic
    const char *axis_names[AB_MAX_RANK]; // a dynamic size's name or formula; NULL where the size is fixed
    uint64_t reserved;                   // 0
} ab_port;

// Any thread. The results belong to the model and live as long as it does; NULL for an index past the last.
AB_API size_t ab_model_input_count(const ab_model *model);
AB_API size_t ab_model_output_count(const ab_model *model);
AB_API const ab_port *ab_model_input(const ab_model *model, size_t index);
AB_API const ab_port *ab_model_output(const ab_model *model, size_t index);
AB_API ab_device *ab_model_device(const ab_model *model);
// The file's inputs that have initializers, from IR version 4. Each is a constant unless `examples` names it.
AB_API const ab_port *ab_model_overridable(const ab_model *model, size_t index);

// NULL, unless the model was loaded only because of `may_need_examples`. It then says why. Any thread.
AB_API const char *ab_model_needs_examples(const ab_model *model);

// Whether the model takes inputs of these shapes. Examples that name no input are ignored. Any thread.
AB_API bool ab_model_fits(const ab_model *model, const ab_example *examples, size_t count);

// A classifier's labels, which take the place of ONNX's strings and maps. The elements of an integer output
// that has labels are indices into them. A float output that has them has one column for each, on its last
// axis.
typedef struct ab_labels {
    size_t count;
    const char *const *strings; // one of these two is NULL
    const int64_t *integers;
} ab_labels;

// NULL for an output that has none, and for an index past the last. Any thread; the model owns the result.
AB_API const ab_labels *ab_model_output_labels(const ab_model *model, size_t index);

// Whether concurrent requests can be merged. Either the file's rows are proven independent, or the model has
// a request axis, which callers never see and on which `max_batch` counts requests. `ab_model_report` says
// which, and whether different lengths are packed. Any thread.
AB_API bool ab_model_batchable(const ab_model *model);

// Whether a merged batch has one value of this input for all its requests, since the input has no batch axis.
// Requests then merge only if theirs are equal. It is false if the model never merges, and for an index past
// the last. Any thread.
AB_API bool ab_model_input_shared(const ab_model *model, size_t index);

// What the model was compiled to, for people to read: the wording may change. Any thread; the model owns it.
AB_API const char *ab_model_report(const ab_model *model);

// One of a file's `metadata_props`. Both strings end with a zero byte, and may also contain some.
typedef struct ab_property {
    const char *key, *value;
    size_t key_length, value_length;
} ab_property;

// What a file says about itself. An absent string is empty, and none need be valid UTF-8.
typedef struct ab_metadata {
    size_t size;                   // the library's own, since later versions may add fields
    const ab_property *properties; // in the file's order; a key may be repeated
    size_t property_count;
    const char *producer_name, *producer_version, *domain, *description;
    const char *graph_name, *graph_description;
    int64_t version; // the model's own
} ab_metadata;

// Never NULL: a batch function's is empty. Any thread; the model owns it.
AB_API const ab_metadata *ab_model_metadata(const ab_model *model);

typedef struct ab_input {
    const char *name;
    ab_tensor *tensor;
} ab_input;

// Runs one request and returns when it is done. Any number of threads may call this on one model at once.
// `inputs` names each of the model's inputs once, in any order; they are borrowed for the call.
// `outputs` has one entry for each of the model's outputs, in order. A NULL entry receives a new tensor in
// ordinary memory, which the caller owns. Any other entry is written in place; it must have the output's type
// and shape, and share no memory with another argument.
// After a failure the NULL entries are still NULL, the others' elements are undefined, and the model is
// usable.
AB_API ab_status ab_model_run(ab_model *model, const ab_input *inputs, size_t input_count,
                              ab_tensor **outputs, size_t output_count);

// Does ahead of time what the first requests shaped like `inputs` would otherwise do. It prepares plans,
// memory and CUDA graphs on every lane but the spare ones, and on a GPU for every batch size that merging
// could make of that shape; batches of mixed lengths are not prepared. A lane is an execution context: a
// stream, and the workspace for one batch in flight. The inputs' elements are read only where they choose a
// branch or a size. On a group it prepares every member, or only the one that holds device inputs. Any
// thread, also beside running requests; `inputs` are borrowed. A failure leaves the model usable.
AB_API ab_status ab_model_warmup(ab_model *model, const ab_input *inputs, size_t input_count);
// The same, but `interrupt` can stop it. What has been prepared by then stays so.
AB_API ab_status ab_model_warmup_interruptible(ab_model *model, const ab_input *inputs, size_t input_count,
                                               ab_interrupt interrupt);

typedef enum ab_close_mode {
    AB_CLOSE_DRAIN = 0,  // waiting requests still run
    AB_CLOSE_CANCEL = 1, // they fail with AB_CANCELLED, and running ones stop as after `ab_future_cancel`
} ab_close_mode;

// Refuses new requests with AB_CLOSED from now on, and waits for the accepted ones to complete; their
// callbacks may still be to come. After AB_TIMED_OUT the model stays closed, the message says what is left,
// and the call may be repeated. Any thread; the caller keeps its reference.
AB_API ab_status ab_model_close(ab_model *model, ab_close_mode mode, ab_timeout timeout);

#define AB_BATCH_SIZE_BINS 7
#define AB_LATENCY_BINS 28

// Totals since the model was loaded. Bin i of a histogram counts values above 2^(i-1) and up to 2^i; the
// first and last bins are open-ended.
typedef struct ab_stats {
    size_t size;
    uint64_t requests;           // accepted and completed, well or not
    uint64_t failures;           // of those, the ones that failed, expired or were cancelled
    uint64_t batches;            // launches: of one request, of several, or of one slice of a large one
    uint64_t overlapped_batches; // batches that ran beside another lane's, by the device's own clock
    uint64_t queued;             // requests waiting now
    uint64_t queued_ns;          // the completed requests' time waiting for a lane, added up
    uint64_t running_ns;         // and their time from then on
    uint64_t batch_sizes[AB_BATCH_SIZE_BINS]; // batches, by the number of requests in them
    uint64_t latencies[AB_LATENCY_BINS];      // requests, by the microseconds from arrival to completion
    // The requests that ran alone, by the reason.
    uint64_t unmerged_by_model; // the model is not batchable, or merging is switched off
    uint64_t unmerged_by_shape; // the others differed in their sizes, or in an input without a batch axis
    uint64_t unmerged_by_size;  // a larger batch would have been no faster, or would have passed `max_batch`
    uint64_t unmerged_alone;    // no other request was waiting
} ab_stats;
// clang-format off
#define AB_STATS_INIT {sizeof(ab_stats), 0, 0, 0, 0, 0, 0, 0, {0}, {0}, 0, 0, 0, 0}
// clang-format on

// Fills the first `stats->size` bytes of the caller's struct with one consistent snapshot, or on a group with
// the sum of one from each member. Any thread.
AB_API void ab_model_stats(const ab_model *model, ab_stats *stats);

#endif

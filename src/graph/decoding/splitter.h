// What the files of the decoding pass share; see decoding.h. From the bottom up:
//
//   sizes.c     finds the sequences and their tokens in a shape
//   prologue.c  copies to the prologue what the host can compute
//   caches.c    recognises attention over KV caches
//   tokens.c    builds the token graph
//
// Failures are those of the token graph's builder, and so are sticky.
#ifndef AB_GRAPH_DECODING_SPLITTER_H
#define AB_GRAPH_DECODING_SPLITTER_H

#include "graph/build/builder.h"
#include "graph/decoding/decoding.h"
#include "graph/emit/constant_expression.h"
#include "graph/ir/nodes.h"

// What the pass knows about a value of the graph.
typedef struct ab_split_value {
    ab_value *taken;                   // for an If's result: the value that its taken branch gives
    ab_value *in_tokens, *in_prologue; // its counterparts, each NULL until it is needed
    ab_value *mask;     // in the prologue: the addends that it stands for, as an attention's lone mask
    uint8_t host_depth; // 1 + the longest chain of nodes behind it, or 0 if the prologue cannot compute it
    bool is_direct;     // it is an input that lies token by token, or a reshape of one
    bool is_needed;     // by the token graph
} ab_split_value;

typedef struct ab_splitter {
    ab_graph *graph;
    ab_syms *syms;
    const ab_batching *batching;
    const ab_carried *state;
    size_t state_count;
    ab_decoder *decoder;
    ab_builder builder, host; // these append to the token graph, and to the prologue
    const char *subject;      // what `builder.name` is the name of, for a refusal

    ab_sym batch, length, tokens; // `length` is 1 if only steps of one token are to be split
    ab_sym *fixed;                // by symbol: itself, or the constant that the conditions make it
    int64_t *probe;               // room for a value of each symbol
    ab_split_value *values;       // by id
    AB_ARRAY(ab_node *) nodes;    // in order, with each If replaced by its taken branch
    ab_value **updated;           // by piece of state: the value that holds its past and the new rows
    size_t kept_bytes;            // of the constants that the prologue has copied
} ab_splitter;

// Follows a value out of the Ifs that pass it on.
static inline ab_value *ab_taken(const ab_splitter *self, ab_value *value) {
    return value && self->values[value->id].taken ? self->values[value->id].taken : value;
}

static inline ab_value *ab_taken_input(const ab_splitter *self, const ab_node *node, size_t position) {
    return ab_taken(self, ab_node_input(node, position));
}

// sizes.c

// Gives up, and returns NULL. `why` completes "node 'x' ...".
ab_value *ab_refuse_split(ab_splitter *self, const char *why);
// Only requests in which the two sizes are equal will run as tokens.
void ab_split_only_if(ab_splitter *self, ab_sym size, ab_sym wanted);
void ab_fix_symbol(ab_splitter *self, ab_sym symbol, int64_t value);
// Whether the conditions make the size a constant.
bool ab_is_fixed_size(ab_splitter *self, ab_sym size, int64_t *value);
// Fills `probe` with these sizes, except where the conditions say otherwise.
void ab_set_probe(ab_splitter *self, int64_t batch, int64_t length, int64_t others);

typedef struct ab_token_shape {
    bool is_valid;                           // no dim depends on a past, and at most one counts the tokens
    int batch_axis, length_axis, token_axis; // each is -1 if there is none; the last is one of the others
    bool is_joined;                          // the batch or the length shares its axis with something else
    ab_shape shape;                          // in the token graph
} ab_token_shape;

// The first only looks. The second also adds the conditions under which the result is right, or else refuses.
ab_token_shape ab_guess_token_shape(ab_splitter *self, const ab_shape *shape);
ab_token_shape ab_token_shape_of(ab_splitter *self, const ab_shape *shape);
// Whether a dense tensor of this shape has all of one token's elements together, sequence after sequence.
bool ab_lies_by_token(const ab_splitter *self, const ab_token_shape *form);

// prologue.c

// Sets `host_depth` and `is_direct` of every value.
void ab_find_host_values(ab_splitter *self);
// The value's counterpart in the prologue. It refuses one that the host cannot compute.
ab_value *ab_in_prologue(ab_splitter *self, ab_value *value);
// Makes a value of the prologue one of its outputs, and returns which.
size_t ab_prologue_result(ab_splitter *self, ab_value *value);

// caches.c

// How an attention's keys, or its values, come from a cache.
typedef struct ab_cache_read {
    size_t cache;
    int64_t heads, width;
    ab_value *added;     // the new rows, in the cache's order of axes; NULL for a fixed cache
    ab_value *row_order; // see ab_decoder; or NULL
} ab_cache_read;

bool ab_find_cache(ab_splitter *self, const ab_node *attention, size_t input, ab_cache_read *read);
// The table's number for the attention's mask.
int32_t ab_add_mask(ab_splitter *self, const ab_node *attention, ab_cache_group group);
void ab_add_row_order(ab_splitter *self, ab_value *row_order);
// Checks that each piece of state is a cache that its output passes on, and lays out the pages.
void ab_finish_caches(ab_splitter *self);

// tokens.c

void ab_build_token_graph(ab_splitter *self);

#endif

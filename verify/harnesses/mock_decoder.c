#include "mock_decoder.h"

#include <string.h>

#include "engine/request/tokens.h"

// The past is the only input, and the present the only output.
static ab_port ports[] = {{.name = "past", AB_UINT8, 1}, {.name = "present", AB_UINT8, 1}};
static ab_port_symbols port_symbols[] = {{{-1}}, {{-1}}};
static bool is_carried[] = {true, true};
static ab_carried pair = {.name = "past"};
static ab_kv_cache cache = {AB_GROWING_CACHES, AB_UINT8, .outer = 1, .inner = 1};

ab_model *mock_load_decoder(ab_device *device, int max_batch) {
    ab_model *model = mock_load(device, max_batch);
    ab_compiled *compiled = model->compiled;
    ab_decoder *decoder = AB_NEW(ab_decoder); // too large for the static data, which each schedule restores
    *decoder = (ab_decoder){.caches = &cache, .page_bytes[AB_GROWING_CACHES] = AB_PAGE_ROWS};
    compiled->graph->decoder = decoder;
    compiled->input_count = compiled->carried_count = 1;
    compiled->ports = ports;
    compiled->port_symbols = port_symbols;
    compiled->carried = &pair;
    compiled->is_carried = is_carried;
    return model;
}

static char *row_of(const job *work, int64_t row) {
    return (char *)ab_page_of(work->pages, 0, row)->memory->place.host + row % AB_PAGE_ROWS;
}

void mock_append(const job *work) {
    for (int i = 0; work->state && work->text[i]; i++)
        *row_of(work, work->pages->length + i) = work->text[i];
}

void mock_attend(job *work) {
    int64_t rows = work->state ? work->pages->length + (int64_t)strlen(work->text) : 0;
    REQUIRE(rows <= MOCK_LONGEST_TEXT);
    for (int64_t row = 0; row < rows; row++)
        work->seen[row] = *row_of(work, row);
}

// Steps.

ab_status ab_request_as_tokens(ab_request *request, ab_holdings *holdings) {
    if (!holdings)
        return AB_OK;
    REQUIRE(!explore_holds_lock());
    job *work = job_of(request);
    ab_page_list *pages = &holdings->groups[AB_GROWING_CACHES];
    int64_t length = (int64_t)strlen(work->text);
    if (pages->sequences == 0)
        AB_TRY(ab_holdings_page(holdings, request->instance, AB_GROWING_CACHES, 1, 0));
    AB_TRY(ab_page_list_reserve(pages, request->instance, pages->length + length));
    work->pages = pages;
    request->tokens = AB_NEW(ab_token_request);
    request->tokens->length = length;
    return AB_OK;
}

void ab_tokens_destroy(ab_token_request *tokens) {
    ab_free(tokens);
}

ab_status ab_compiled_check_runnable(const ab_compiled *compiled) {
    (void)compiled;
    return AB_OK;
}

void ab_request_forget_sizes(ab_request *request) {
    (void)request;
}

ab_status ab_request_bind_input(ab_request *request, size_t port, const ab_tensor *tensor) {
    (void)request, (void)port, (void)tensor;
    return AB_OK;
}

// Only other kinds of state need the rest.

ab_status ab_request_complete_outputs(ab_request *request, const int64_t *symbols) {
    (void)request, (void)symbols;
    explore_fail("every step runs as tokens");
}

ab_status ab_request_measure(ab_request *request) {
    (void)request;
    explore_fail("every step runs as tokens");
}

bool ab_is_pinned(const ab_graph *graph, ab_sym dim, int64_t *size) {
    (void)graph, (void)dim, (void)size;
    explore_fail("the cache's only axis grows");
}

ab_status ab_cpu_evaluate(const ab_step *step, void *const *slots) {
    (void)step, (void)slots;
    explore_fail("the cache is never cast");
}

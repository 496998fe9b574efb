// A decoder for mock_model.h, whose KV cache is a text with a character for each token. States, updates,
// holdings and pages are the library's own. This stands in for the token table and for the kernel that
// follows it.
#ifndef AB_VERIFY_MOCK_DECODER_H
#define AB_VERIFY_MOCK_DECODER_H

#include "mock_model.h"

// A model that merges up to `max_batch` steps.
ab_model *mock_load_decoder(ab_device *device, int max_batch);

// A launch begins with the first and ends with the second. They do nothing for a job that has no state.
void mock_append(const job *work);
void mock_attend(job *work);

#endif

// Groups of devices that a test can hold up and ruin one by one.
#ifndef AB_TESTS_ENGINE_GROUPS_H
#define AB_TESTS_ENGINE_GROUPS_H

#include "device/support.h"
#include "engine/models.h"

// Each member is a faulty device with one lane, over the chosen GPU or, for "cpu", the mock GPU.
ab_status open_faulty_group(size_t count, ab_device **group);

// A reproducible model on such a group, with an input and the output that it must give.
typedef struct served {
    ab_device *group, *members[AB_MAX_MEMBERS];
    size_t count;
    ab_model *model;
    ab_tensor *x, *wanted;
} served;

// The model has run one request, on the first member.
served serve(size_t count, model_kind kind, int64_t rows);
void served_close(served *s);

// Holds every member's launches, and gives each member one request that waits there. Until they resume,
// requests are spread evenly, however quick the earlier ones were.
void occupy_members(const served *s, ab_future **running);
void resume_members(const served *s);
// Overrides what a replica has learnt from timing, until its next batch.
void set_fill(ab_model *model, size_t index, int64_t fill);

ab_future *submit_served(const served *s, const ab_submit_options *options);
// These may be called from any thread. The first releases the future.
bool ends_right(const served *s, ab_future *future);
bool runs_right(const served *s);

// The requests that have ended on a member, and those of any model that are outstanding there.
uint64_t requests_on(const ab_model *model, const ab_device *member);
long outstanding_on(ab_device *member);

#endif

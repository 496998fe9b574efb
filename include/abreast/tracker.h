// The object tracker, for finding leaks and misuse. The rules shared by all declarations are in abreast.h.
//
// ABREAST_TRACK=1 in the environment turns it on from the start, and prints its report, unless that is empty,
// to standard error when the process exits.
#ifndef ABREAST_TRACKER_H
#define ABREAST_TRACKER_H

#include <abreast/status.h>

// Turns tracking on or off for the whole process, and forgets the misuses so far. Objects that are made while
// it is on are tracked until they go.
AB_API void ab_tracker_enable(bool enabled);

// Returns how many tracked objects are alive, plus how many misuses were seen: a missing or unbalanced scope,
// or a repeated release. Lists them by type and calling site in the caller's `text`, cut to `size` bytes,
// which may be 0. The wording may change.
AB_API size_t ab_tracker_report(char *text, size_t size);

#endif

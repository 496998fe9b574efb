// The suite's one stream of random numbers. For the main thread only.
#ifndef AB_CONFORMANCE_RANDOM_H
#define AB_CONFORMANCE_RANDOM_H

#include "base/status.h"

// Each test starts the stream from the run's seed and its own name, so it does the same when run alone.
void random_start(uint64_t seed, const char *name);
uint64_t random_bits(void);
int64_t random_between(int64_t least, int64_t greatest);
double random_real(double low, double high);
void random_bytes(void *bytes, size_t size);
bool one_in(int64_t count);

#define ANY_OF(array) ((array)[random_between(0, AB_COUNT_OF(array) - 1)])

#endif

#include "random.h"

static uint64_t counter;

void random_start(uint64_t seed, const char *name) {
    counter = seed;
    for (; *name; name++)
        counter = random_bits() + (unsigned char)*name;
}

// SplitMix64.
uint64_t random_bits(void) {
    counter += 0x9e3779b97f4a7c15U;
    uint64_t bits = (counter ^ counter >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

int64_t random_between(int64_t least, int64_t greatest) {
    return least + (int64_t)(random_bits() % (uint64_t)(greatest - least + 1));
}

double random_real(double low, double high) {
    return low + (high - low) * (double)(int64_t)(random_bits() >> 11) * 0x1p-53;
}

void random_bytes(void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)random_bits();
}

bool one_in(int64_t count) {
    return random_between(1, count) == 1;
}

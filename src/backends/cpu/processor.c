#include "backends/cpu/processor.h"

#include <string.h>

#include "os/system.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#endif

typedef enum level { PORTABLE, NEON, AVX2, AVX512, LEVEL_COUNT } level; // by width

#ifdef __x86_64__

// The compiler's test also asks whether the system saves the registers.
static const ab_simd *widest_within(level cap) {
    __builtin_cpu_init();
    if (cap < AVX2 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return &ab_simd_portable;
    return cap >= AVX512 && __builtin_cpu_supports("avx512f") ? &ab_simd_avx512 : &ab_simd_avx2;
}

// From the list of caches, which Intel and AMD keep at different leaves. Hypervisors often get the simpler
// leaf for the second level wrong.
static int64_t second_level_bytes(void) {
    static const unsigned leaves[] = {4, 0x8000001D};
    enum { MOST_CACHES = 8 };
    for (size_t i = 0; i < AB_COUNT_OF(leaves); i++) {
        unsigned kind, shape, sets, unused;
        for (unsigned cache = 0; cache < MOST_CACHES; cache++) {
            if (!__get_cpuid_count(leaves[i], cache, &kind, &shape, &sets, &unused) || (kind & 0x1F) == 0)
                break;
            int64_t ways = (shape >> 22) + 1, partitions = (shape >> 12 & 0x3FF) + 1,
                    line = (shape & 0xFFF) + 1;
            if ((kind >> 5 & 7) == 2)
                return ways * partitions * line * (sets + (int64_t)1);
        }
    }
    return AB_USUAL_CACHE_BYTES;
}

ab_processor ab_processor_describe(void) {
    const unsigned name_leaf = 0x80000002;
    ab_processor processor = {"x86-64", second_level_bytes()};
    unsigned words[4] = {0};
    char padded[sizeof processor.name] = "";
    for (unsigned i = 0; i < 3; i++) {
        __get_cpuid(name_leaf + i, &words[0], &words[1], &words[2], &words[3]);
        memcpy(padded + i * sizeof words, words, sizeof words);
    }
    size_t start = strspn(padded, " "), end = strlen(padded);
    while (end > start && padded[end - 1] == ' ')
        padded[--end] = '\0';
    if (end > start)
        memcpy(processor.name, padded + start, end - start + 1);
    return processor;
}

ab_float_mode ab_float_mode_enter(bool flush_denormals) {
    const unsigned no_traps = 0x1F80, flush_results = 0x8000, flush_operands = 0x0040;
    ab_float_mode previous = _mm_getcsr();
    _mm_setcsr(no_traps | (flush_denormals ? flush_results | flush_operands : 0));
    return previous;
}

void ab_float_mode_leave(const ab_float_mode *previous) {
    _mm_setcsr(*previous);
}

#else

static const ab_simd *widest_within(level cap) {
#ifdef __aarch64__
    if (cap >= NEON)
        return &ab_simd_neon;
#endif
    (void)cap;
    return &ab_simd_portable;
}

ab_processor ab_processor_describe(void) {
    return (ab_processor){"CPU", AB_USUAL_CACHE_BYTES};
}

ab_float_mode ab_float_mode_enter(bool flush_denormals) {
    (void)flush_denormals;
    ab_float_mode previous;
    fegetenv(&previous);
    fesetenv(FE_DFL_ENV);
    return previous;
}

void ab_float_mode_leave(const ab_float_mode *previous) {
    fesetenv(previous);
}

#endif

ab_status ab_processor_simd(const ab_simd **simd) {
    static const char *const names[LEVEL_COUNT] = {"portable", "neon", "avx2", "avx512"};
    const char *cap = ab_environment("ABREAST_CPU_ISA");
    if (!cap || !*cap)
        cap = names[LEVEL_COUNT - 1];
    for (int i = 0; i < LEVEL_COUNT; i++) {
        if (strcmp(cap, names[i]) == 0) {
            *simd = widest_within(i);
            return AB_OK;
        }
    }
    return AB_FAIL(AB_INVALID_ARGUMENT, "ABREAST_CPU_ISA is \"%s\"; it may be portable, neon, avx2 or avx512",
                   cap);
}

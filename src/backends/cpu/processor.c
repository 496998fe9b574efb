#include "backends/cpu/processor.h"

#include <string.h>

#include "os/atomic.h"
#include "os/system.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#endif

static const char *const names[AB_ISA_COUNT] = {"portable", "neon", "avx2", "avx_vnni", "avx512", "amx"};

#ifdef __x86_64__

enum { KNOWN = 1, AVX_VNNI = 2, AVX512_VNNI = 4, AVX512_BF16 = 8, AMX = 16 };

// The extensions that not every compiler's `__builtin_cpu_supports` knows. CPUID traps under a hypervisor, so
// they are kept.
static bool has_extension(unsigned extension) {
    static atomic_uint kept; // relaxed: threads that race store the same value, which publishes nothing else
    unsigned found = atomic_load_explicit(&kept, memory_order_relaxed);
    if (!found) {
        unsigned more = 0, b = 0, c = 0, d = 0, unused;
        __get_cpuid_count(7, 0, &unused, &b, &c, &d);
        __get_cpuid_count(7, 1, &more, &unused, &unused, &unused);
        bool has_bytes = b >> 30 & 1, has_tiles = (d >> 22 & 1) && (d >> 24 & 1) && (d >> 25 & 1);
        found = KNOWN | (more >> 4 & 1) * AVX_VNNI | (has_bytes && (c >> 11 & 1)) * AVX512_VNNI |
                (has_bytes && (more >> 5 & 1)) * AVX512_BF16 | has_tiles * AMX;
        atomic_store_explicit(&kept, found, memory_order_relaxed);
    }
    return (found & extension) == extension;
}

// The compiler's test also asks whether the system saves the registers.
static ab_isa widest_within(ab_isa cap) {
    __builtin_cpu_init();
    if (cap < AB_ISA_AVX2 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return AB_ISA_PORTABLE;
    if (cap >= AB_ISA_AVX512 && __builtin_cpu_supports("avx512f"))
        return cap >= AB_ISA_AMX && has_extension(AMX | AVX512_VNNI | AVX512_BF16) ? AB_ISA_AMX
                                                                                   : AB_ISA_AVX512;
    return cap >= AB_ISA_AVX_VNNI && has_extension(AVX_VNNI) ? AB_ISA_AVX_VNNI : AB_ISA_AVX2;
}

const ab_simd *ab_isa_simd(ab_isa isa) {
    return isa >= AB_ISA_AVX512 ? &ab_simd_avx512 : isa >= AB_ISA_AVX2 ? &ab_simd_avx2 : &ab_simd_portable;
}

const ab_dots *ab_isa_integer_dots(ab_isa isa) {
#ifdef AB_BUILT_WITH_VNNI
    if (isa == AB_ISA_AMX && ab_allow_amx())
        return &ab_dots_amx_integer;
    if (isa >= AB_ISA_AVX512 && has_extension(AVX512_VNNI))
        return &ab_dots_avx512_vnni;
    if (isa == AB_ISA_AVX_VNNI)
        return &ab_dots_avx_vnni;
#endif
    return isa >= AB_ISA_AVX2 ? &ab_dots_avx2 : &ab_dots_portable;
}

const ab_dots *ab_isa_bfloat16_dots(ab_isa isa) {
#ifdef AB_BUILT_WITH_VNNI
    if (isa == AB_ISA_AMX && ab_allow_amx())
        return &ab_dots_amx_bfloat16;
    if (isa >= AB_ISA_AVX512 && has_extension(AVX512_BF16))
        return &ab_dots_avx512_bfloat16;
#endif
    (void)isa;
    return NULL;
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

#ifdef __aarch64__

static ab_isa widest_within(ab_isa cap) {
    return cap >= AB_ISA_NEON ? AB_ISA_NEON : AB_ISA_PORTABLE;
}

const ab_simd *ab_isa_simd(ab_isa isa) {
    return isa == AB_ISA_NEON ? &ab_simd_neon : &ab_simd_portable;
}

const ab_dots *ab_isa_integer_dots(ab_isa isa) {
    return isa == AB_ISA_NEON && ab_has_neon_dot_product() ? &ab_dots_neon : &ab_dots_portable;
}

#else

static ab_isa widest_within(ab_isa cap) {
    (void)cap;
    return AB_ISA_PORTABLE;
}

const ab_simd *ab_isa_simd(ab_isa isa) {
    (void)isa;
    return &ab_simd_portable;
}

const ab_dots *ab_isa_integer_dots(ab_isa isa) {
    (void)isa;
    return &ab_dots_portable;
}

#endif

const ab_dots *ab_isa_bfloat16_dots(ab_isa isa) {
    (void)isa;
    return NULL;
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

const char *ab_isa_name(ab_isa isa) {
    return names[isa];
}

ab_status ab_processor_isa(ab_isa *isa) {
    const char *cap = ab_environment("ABREAST_CPU_ISA");
    if (!cap || !*cap)
        cap = names[AB_ISA_COUNT - 1];
    for (int i = 0; i < AB_ISA_COUNT; i++) {
        if (strcmp(cap, names[i]) == 0) {
            *isa = widest_within(i);
            return AB_OK;
        }
    }
    return AB_FAIL(AB_INVALID_ARGUMENT,
                   "ABREAST_CPU_ISA is \"%s\"; it may be portable, neon, avx2, avx_vnni, avx512 or amx", cap);
}

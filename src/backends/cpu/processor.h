// What this processor is, and its floating-point mode.
#ifndef AB_CPU_PROCESSOR_H
#define AB_CPU_PROCESSOR_H

#include <fenv.h>

#include "backends/cpu/dots/dots.h"
#include "backends/cpu/simd/simd.h"
#include "base/status.h"

// Instruction sets, in the order in which ABREAST_CPU_ISA caps them. Each has a table of vector routines, and
// may have dot products of its own.
typedef enum ab_isa {
    AB_ISA_PORTABLE,
    AB_ISA_NEON,
    AB_ISA_AVX2,
    AB_ISA_AVX_VNNI,
    AB_ISA_AVX512,
    AB_ISA_AMX,
    AB_ISA_COUNT
} ab_isa;

// The widest one that the processor has and ABREAST_CPU_ISA allows.
ab_status ab_processor_isa(ab_isa *isa);
const char *ab_isa_name(ab_isa isa);
const ab_simd *ab_isa_simd(ab_isa isa);
// The second is NULL where the processor has no such instruction. For AMX, both ask the system to allow it in
// this process, and give AVX-512's if it refuses.
const ab_dots *ab_isa_integer_dots(ab_isa isa);
const ab_dots *ab_isa_bfloat16_dots(ab_isa isa);

enum { AB_USUAL_CACHE_BYTES = 512 * 1024 };

typedef struct ab_processor {
    char name[49];
    int64_t cache_bytes; // one core's second level
} ab_processor;

// This is slow under a hypervisor, where CPUID traps, so callers keep the result.
ab_processor ab_processor_describe(void);

// Results must not depend on how the calling thread rounds or traps, nor leave a trace in it.
#ifdef __x86_64__
typedef unsigned ab_float_mode;
#else
typedef fenv_t ab_float_mode;
#endif

// Sets this thread to round to nearest and never trap, and returns the mode that it had. Denormals are
// flushed only on x86-64, where they are slow.
ab_float_mode ab_float_mode_enter(bool flush_denormals);
void ab_float_mode_leave(const ab_float_mode *previous);

#endif

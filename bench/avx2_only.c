// Preloaded, this makes an x86-64 processor look as if it had AVX2 and nothing wider, so that Abreast and its
// peers all pick their AVX2 kernels. Linux makes the instruction CPUID trap, and the handler edits its
// answers.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { EXTENDED_FEATURES = 7 }; // the leaf that has all the later vector extensions

static void answer(int number, siginfo_t *info, void *context) {
    static const unsigned char cpuid[] = {0x0f, 0xa2};
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || memcmp((const void *)registers[REG_RIP], cpuid, sizeof cpuid) != 0) {
        signal(number, SIG_DFL); // a real fault, which then repeats
        return;
    }
    const unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX];
    unsigned a, b, c, d;
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    if (leaf == EXTENDED_FEATURES) {
        b = subleaf == 0 ? b & (bit_AVX2 | bit_BMI | bit_BMI2) : 0;
        a = c = d = 0;
    }
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += sizeof cpuid;
}

__attribute__((constructor)) static void trap_cpuid(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0) != 0) {
        perror("this processor cannot trap CPUID");
        _exit(EXIT_FAILURE);
    }
}

#define _GNU_SOURCE
#include "os/linux/exports.h"

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "os/system.h"

#ifdef __GLIBC__
typedef struct redirection {
    Elf64_Sym *symbol;
    void (*replacement)(void);
} redirection;

// Some linkers put the symbol table in one segment with the code, which must stay executable meanwhile.
static void write_symbol(const redirection *self, uintptr_t base, const Elf64_Phdr *segment) {
    int protection =
        PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0) | (segment->p_flags & PF_W ? PROT_WRITE : 0);
    uintptr_t address = (uintptr_t)&self->symbol->st_value;
    size_t page_size = ab_page_size();
    void *page = (void *)(address - address % page_size);
    if (mprotect(page, page_size, protection | PROT_WRITE) != 0)
        return;
    // Other threads may be resolving the symbol. Release: they may call the replacement at once.
    __atomic_store_n(&self->symbol->st_value, (uintptr_t)self->replacement - base, __ATOMIC_RELEASE);
    mprotect(page, page_size, protection);
}

static int redirect_if_within(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    const redirection *self = context;
    uintptr_t offset = (uintptr_t)self->symbol - object->dlpi_addr;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && offset - segment->p_vaddr < segment->p_memsz) {
            write_symbol(self, object->dlpi_addr, segment);
            return true;
        }
    }
    return false;
}

void ab_redirect_export(const char *name, const void *function, void (*replacement)(void)) {
    redirection self = {.replacement = replacement};
    Dl_info found;
    if (dladdr1(function, &found, (void **)&self.symbol, RTLD_DL_SYMENT) && self.symbol &&
        self.symbol->st_shndx != SHN_UNDEF && strcmp(found.dli_sname, name) == 0)
        dl_iterate_phdr(redirect_if_within, &self);
}
#else
void ab_redirect_export(const char *name, const void *function, void (*replacement)(void)) {
    (void)name, (void)function, (void)replacement;
}
#endif

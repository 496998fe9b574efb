#define _GNU_SOURCE
#include "os/linux/imports.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "os/system.h"

#ifdef __x86_64__
enum { JUMP_SLOT = R_X86_64_JUMP_SLOT, GLOB_DAT = R_X86_64_GLOB_DAT };
#else
enum { JUMP_SLOT = R_AARCH64_JUMP_SLOT, GLOB_DAT = R_AARCH64_GLOB_DAT };
#endif

enum { MOST_LIBRARIES = 256 };

typedef struct rebinding {
    const char *name;
    void (*replacement)(void);
    const struct link_map *libraries[MOST_LIBRARIES];
    size_t count;
} rebinding;

// Returns 0 for a tag that the dynamic section lacks.
static uintptr_t dynamic_value(const struct link_map *library, int64_t tag) {
    for (const Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

// The GNU C library relocates the dynamic section's addresses, and musl does not.
static const void *dynamic_table(const struct link_map *library, int64_t tag) {
    uintptr_t address = dynamic_value(library, tag);
    return (const void *)(address < library->l_addr ? library->l_addr + address : address);
}

static const struct link_map *find_library(const rebinding *self, const Elf64_Dyn *dynamic) {
    for (size_t i = 0; i < self->count; i++)
        if (self->libraries[i]->l_ld == dynamic)
            return self->libraries[i];
    return NULL;
}

// Opening a library also waits for any thread that is still relocating it.
static void add_with_dependencies(rebinding *self, const char *path) {
    void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    if (!handle)
        return;
    const struct link_map *library = NULL;
    dlinfo(handle, RTLD_DI_LINKMAP, &library);
    dlclose(handle);
    if (!library || self->count == MOST_LIBRARIES || find_library(self, library->l_ld))
        return;
    self->libraries[self->count++] = library;
    const char *strings = dynamic_table(library, DT_STRTAB);
    for (const Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED)
            add_with_dependencies(self, strings + entry->d_un.d_val);
}

typedef struct path_query {
    size_t wanted, seen; // positions among the loaded objects
    char path[PATH_MAX];
} path_query;

static int copy_path(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    path_query *query = context;
    if (query->seen++ < query->wanted)
        return false;
    snprintf(query->path, sizeof query->path, "%s", object->dlpi_name);
    return true;
}

// `dlsym` also searches a library's dependencies, so the one to add is the one that the address lies in.
static void add_exporter(rebinding *self, const char *path, const char *symbol) {
    void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle)
        return;
    void *address = dlsym(handle, symbol);
    Dl_info exporter;
    if (address && dladdr(address, &exporter))
        add_with_dependencies(self, exporter.dli_fname);
    dlclose(handle);
}

// Calling `dlopen` under the lock of `dl_iterate_phdr` can deadlock, so the paths are fetched one at a time.
// The first object is the program.
static void add_exporters(rebinding *self, const char *symbol) {
    for (path_query query = {.wanted = 1}; dl_iterate_phdr(copy_path, &query); query.wanted++, query.seen = 0)
        add_exporter(self, query.path, symbol);
    dlerror(); // NOLINT(concurrency-mt-unsafe): it clears this thread's error, which is not the caller's
}

static const Elf64_Phdr *find_segment(const struct dl_phdr_info *object, uint32_t type) {
    for (size_t i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == type)
            return &object->dlpi_phdr[i];
    return NULL;
}

// The loader has made the RELRO segment read-only, but for a last page that it only partly fills.
static bool is_read_only(const struct dl_phdr_info *object, uintptr_t address, size_t page_size) {
    const Elf64_Phdr *relro = find_segment(object, PT_GNU_RELRO);
    uintptr_t begin = relro ? object->dlpi_addr + relro->p_vaddr : 0;
    return relro && address / page_size >= begin / page_size &&
           address / page_size < (begin + relro->p_memsz) / page_size;
}

static void write_entry(const struct dl_phdr_info *object, uintptr_t address, void (*function)(void)) {
    size_t page_size = ab_page_size();
    void *page = (void *)(address - address % page_size);
    bool read_only = is_read_only(object, address, page_size);
    if (read_only && mprotect(page, page_size, PROT_READ | PROT_WRITE) != 0)
        return;
    // Other threads may be calling through the entry. Relaxed: either function will do for them.
    __atomic_store_n((uintptr_t *)address, (uintptr_t)function, __ATOMIC_RELAXED);
    if (read_only)
        mprotect(page, page_size, PROT_READ);
}

static void rebind_among(const rebinding *self, const struct dl_phdr_info *object,
                         const struct link_map *library, int64_t table_tag, int64_t size_tag) {
    const Elf64_Rela *relocations = dynamic_table(library, table_tag);
    const Elf64_Sym *symbols = dynamic_table(library, DT_SYMTAB);
    const char *strings = dynamic_table(library, DT_STRTAB);
    size_t count = dynamic_value(library, size_tag) / sizeof *relocations;
    // The relative relocations come first and name no symbol. LLVM has some hundred thousand.
    for (size_t i = table_tag == DT_RELA ? dynamic_value(library, DT_RELACOUNT) : 0; i < count; i++) {
        uint64_t type = ELF64_R_TYPE(relocations[i].r_info), symbol = ELF64_R_SYM(relocations[i].r_info);
        if ((type == JUMP_SLOT || type == GLOB_DAT) &&
            strcmp(strings + symbols[symbol].st_name, self->name) == 0)
            write_entry(object, library->l_addr + relocations[i].r_offset, self->replacement);
    }
}

// This runs under the lock of `dl_iterate_phdr`, so two threads never change a page's protection at once.
static int rebind_if_listed(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    const Elf64_Phdr *dynamic = find_segment(object, PT_DYNAMIC);
    const struct link_map *library =
        dynamic ? find_library(context, (const Elf64_Dyn *)(object->dlpi_addr + dynamic->p_vaddr)) : NULL;
    if (library) {
        rebind_among(context, object, library, DT_JMPREL, DT_PLTRELSZ);
        rebind_among(context, object, library, DT_RELA, DT_RELASZ);
    }
    return 0;
}

void ab_rebind_import(const char *symbol, const char *name, void (*replacement)(void)) {
    rebinding self = {.name = name, .replacement = replacement};
    add_exporters(&self, symbol);
    dl_iterate_phdr(rebind_if_listed, &self);
}

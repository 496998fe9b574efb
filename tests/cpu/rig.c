#define _GNU_SOURCE
#include "rig.h"

#include <sys/mman.h>
#include <unistd.h>

#include "backends/cpu/processor.h"
#include "os/system.h"

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static void free_slot(rig *self, int slot) {
    size_t size = self->sizes[slot], usable = ab_align(size, page_size());
    if (self->slots[slot].host)
        ab_pages_free((char *)self->slots[slot].host + size - usable, usable + page_size());
    self->slots[slot].host = NULL;
}

static void *make_slot(rig *self, int slot, size_t size) {
    free_slot(self, slot);
    size_t usable = ab_align(size, page_size());
    char *pages = ab_pages_alloc(usable + page_size());
    require(pages && mprotect(pages + usable, page_size(), PROT_NONE) == 0, "no memory");
    self->sizes[slot] = size;
    return self->slots[slot].host = memset(pages + usable - size, 0xFF, size);
}

static void *make_operand(rig *self, int slot, ab_layout layout, ab_operand *operand) {
    *operand = (ab_operand){.layout = layout, .slot = slot};
    return make_slot(self, slot, ab_layout_elements(&layout) * ab_dtype_size(layout.dtype));
}

void *rig_input(rig *self, int input, ab_layout layout) {
    char *data = make_operand(self, AB_SLOT_FIRST_IO + input, layout, &self->step.inputs[input]);
    uint64_t state = 1 + input;
    for (int64_t i = 0, count = ab_layout_elements(&layout); i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        ab_element_store(layout.dtype, (double)(state >> 40) * 0x1p-23 - 1,
                         data + i * ab_dtype_size(layout.dtype));
    }
    return data;
}

void *rig_output(rig *self, ab_layout layout) {
    return make_operand(self, RIG_OUTPUT, layout, &self->step.output);
}

void rig_deinit(rig *self) {
    for (int slot = 0; slot < RIG_SLOTS; slot++)
        free_slot(self, slot);
}

void rig_run(rig *self, ab_cpu_target target) {
    ab_driver driver = {.target = target};
    ab_program program;
    assert_ok(ab_pool_create(target.cores, AB_WORKSPACE_BYTES, &driver.pool));
    assert_ok(ab_cpu_program_init(&target, &self->step, 1, &program));
    make_slot(self, AB_SLOT_SCRATCH, program.scratch_bytes);
    memset(self->slots[RIG_OUTPUT].host, 0xFF, self->sizes[RIG_OUTPUT]);
    ab_cpu_execute(&driver, &(ab_launch){.program = &program, .slots = self->slots, .slot_count = RIG_SLOTS},
                   &(ab_interval){0});
    ab_cpu_program_deinit(&program);
    ab_pool_destroy(driver.pool);
}

void rig_evaluate(rig *self) {
    void *addresses[RIG_SLOTS];
    for (int slot = 0; slot < RIG_SLOTS; slot++)
        addresses[slot] = self->slots[slot].host;
    assert_ok(ab_cpu_evaluate(&self->step, addresses));
}

void for_each_instruction_set(void (*check)(ab_cpu_target target)) {
    static const ab_isa with_own_vectors[] = {AB_ISA_PORTABLE, AB_ISA_NEON, AB_ISA_AVX2, AB_ISA_AVX512};
    for (size_t i = 0; i < AB_COUNT_OF(with_own_vectors); i++) {
        const char *name = ab_isa_name(with_own_vectors[i]);
        ab_cpu_target target = {.cores = 1, .cache_bytes = AB_USUAL_CACHE_BYTES};
        setenv("ABREAST_CPU_ISA", name, 1); // NOLINT(concurrency-mt-unsafe): no other thread runs now
        assert_ok(ab_processor_isa(&target.isa));
        target.simd = ab_isa_simd(target.isa);
        if (target.isa == with_own_vectors[i])
            check(target);
        else
            print_message("not run: this processor has no %s\n", name);
    }
}

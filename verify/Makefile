# Model checking and schedule exploration; docs/verification.md says what each part shows.
#   make quick   small models, and few preemptions
#   make all     larger models, and more
# Both also plant every bug, and fail if one goes unnoticed.

MAKEFLAGS += --no-print-directory --no-builtin-rules
BUILD ?= ../build/verify
SRC := ../src
PARTS := pool allocator events scheduler states

quick: PREEMPTIONS := 1
quick: SIZE := 2
all: PREEMPTIONS := 2
all: SIZE := 3
quick all: models schedules

models: $(patsubst models/%.pml,model-%,$(wildcard models/*.pml))
schedules: $(PARTS:%=schedules-%)

model-%:
	@./check_model.sh models/$*.pml $(or $(SIZE),2) $(BUILD)/models/$*

schedules-%: $(BUILD)/%
	@$< $(or $(PREEMPTIONS),1)
	@./plant_bugs.sh harnesses/$*.bugs $(BUILD) '$(MAKE) -s BUILD=$(BUILD)'

# explorer/ comes first, so that its os/atomic.h is the one found. Assertions stay on. `make quick` optimises
# only the explorer and the memory cache, since elsewhere that costs more in compiling than it saves in running.
CFLAGS := -std=c11 -pipe -fno-pie -U_FORTIFY_SOURCE -fcf-protection=none -Wall -Wextra -Werror -MMD \
          -Iexplorer -I../include -I$(SRC)
all: CFLAGS += -O1
$(BUILD)/src/device/memory/cache.o: CFLAGS += -O2

# The explorer saves and restores the explored code's static and thread-local data, so each gets a section.
define compile_explored
@mkdir -p $(@D)
@$(CC) $(CFLAGS) -ffunction-sections '-D_Thread_local=__attribute__((section("explored_locals")))' -c $< -o $@
@objcopy --rename-section .data=explored_data --rename-section .bss=explored_data,alloc,load,contents $@
endef
# Every planted bug is a link, which gold does in half the time.
link = @$(CC) $(if $(wildcard /usr/bin/ld.gold),-fuse-ld=gold) -no-pie -Wl,--gc-sections $^ -lm -o $@

EXPLORED := $(patsubst $(SRC)/%.c,%,$(wildcard $(SRC)/device/*.c $(SRC)/device/*/*.c)) \
            base/array base/dtype primitives/layout base/scope base/status base/text os/timed_mutex
ENGINE := $(patsubst $(SRC)/%.c,$(BUILD)/src/%.o,$(wildcard $(SRC)/engine/schedule/*.c $(SRC)/engine/state/*.c)) \
          $(patsubst %,$(BUILD)/src/engine/%.o,api/model api/routing api/run api/state api/wait function/user_code \
                                               instance/price request/update) \
          $(BUILD)/harnesses/mock_model.o $(BUILD)/harnesses/mock_decoder.o
EXPLORER := $(patsubst %.c,$(BUILD)/%.o,$(wildcard explorer/*.c))
OBJECTS := $(EXPLORED:%=$(BUILD)/src/%.o) $(EXPLORER) $(BUILD)/harnesses/lazy_backend.o

$(BUILD)/src/%.o: $(SRC)/%.c
	$(compile_explored)
$(BUILD)/harnesses/%.o: harnesses/%.c
	$(compile_explored)
$(BUILD)/explorer/%.o: explorer/%.c
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) -O2 -c $< -o $@
$(PARTS:%=$(BUILD)/%): $(BUILD)/%: $(BUILD)/harnesses/%.o $(OBJECTS)
	$(link)
$(BUILD)/scheduler $(BUILD)/states: $(ENGINE)

# For plant_bugs.sh: a harness with a patched copy in place of the source file REPLACED.
$(BUILD)/planted/%.o: CFLAGS += -w
$(BUILD)/planted/%.o: $(BUILD)/planted/%.c
	$(compile_explored)
$(PARTS:%=$(BUILD)/planted/%): $(BUILD)/planted/%: $(BUILD)/planted/%.o $(BUILD)/harnesses/%.o \
                               $(filter-out $(BUILD)/src/$(REPLACED:.c=.o),$(OBJECTS))
	$(link)
$(BUILD)/planted/scheduler $(BUILD)/planted/states: $(filter-out $(BUILD)/src/$(REPLACED:.c=.o),$(ENGINE))

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d) $(ENGINE:.o=.d) $(PARTS:%=$(BUILD)/harnesses/%.d)
.PHONY: quick all models schedules clean
.DELETE_ON_ERROR:
.SECONDARY:

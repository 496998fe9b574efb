# The front door to the CMake build. Every target first installs what it lacks; docs/development.md has more.
BUILD ?= build
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
MODELS ?= $(BUILD)/models
DEVICE ?= cpu
SOAK_SECONDS ?= 600
FUZZ_SECONDS ?= 1200
ANALYZER_NODES ?= 225000
MAKEFLAGS += --no-print-directory
CUDA_ARCHS ?= sm_75 sm_86 sm_120
export PYTHON C_TESTS CMAKE_FLAGS
export ORT_DISABLE_TELEMETRY = 1

# Apple's compiler does not look in Homebrew's folders by itself.
homebrew := $(if $(filter Darwin,$(shell uname)),$(shell brew --prefix 2>/dev/null))
ifneq ($(homebrew),)
export C_INCLUDE_PATH := $(homebrew)/include$(if $(C_INCLUDE_PATH),:$(C_INCLUDE_PATH))
export LIBRARY_PATH := $(homebrew)/lib$(if $(LIBRARY_PATH),:$(LIBRARY_PATH))
endif

# Unless C_TESTS says ON or OFF, the C tests are built wherever cmocka is to be had.
c_tests = $(or $(C_TESTS),$$(echo '$(hash)include <cmocka.h>' | $(CC) -E - >/dev/null 2>&1 && echo ON || echo OFF))
hash := \#
fallback_tests = onnx_suite operators composed_operators primitives data_sizes loops random_graphs fusion \
                 fusion_attention fusion_epilogues ml_trees ml_linear ml_features ml_labels ml_damaged \
                 onnxruntime rewritten_files groups
binding_tests = api asyncio callbacks cancellation closing dlpack fast_path function \
                futures interrupts pinned processes snapshots streams threads
interpreter = "$$(cat $(BUILD)/interpreter)"
python = PYTHONPATH=$(abspath $(BUILD))/python $(interpreter)
python_with_examples = PYTHONPATH=$(abspath $(BUILD))/python:examples $(interpreter)
optimum = scripts/export-with-optimum.sh $(interpreter)
export_smollm2 = $(optimum) HuggingFaceTB/SmolLM2-135M-Instruct text-generation-with-past $(MODELS)/optimum/smollm2
export_whisper = $(optimum) openai/whisper-tiny automatic-speech-recognition-with-past $(MODELS)/optimum/whisper
export_t5 = $(optimum) google-t5/t5-small text2text-generation-with-past $(MODELS)/optimum/t5
export_reranker = $(optimum) cross-encoder/ms-marco-MiniLM-L6-v2 text-classification $(MODELS)/optimum/reranker
record_sentences = mkdir -p $(BUILD)/recordings && for n in 1 2 3 4 5 6 7 8; do \
    sed -n $${n}p examples/sentences.txt | espeak-ng -v en-us -s 140 -w $(BUILD)/recordings/$$n.wav; done
analysis_budget = -Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES)
c_sources = $(shell find $(wildcard include src cli python examples tests bench verify) -name '$(1)')

# $(call prepare,what to set up,further CMake flags)
define prepare
@mkdir -p $(BUILD) && scripts/setup.sh $(1) > $(BUILD)/interpreter
@cmake -S . -B $(BUILD) --log-level=NOTICE $(2) $(CMAKE_FLAGS)
@cmake --build $(BUILD) --parallel $(JOBS)
endef
with_python = -DABREAST_PYTHON=ON -DPython_EXECUTABLE=$(interpreter)

# $(call run_tests,flags for ctest,flags for pytest)
define run_tests
$(call prepare,test,$(with_python) -DABREAST_TESTS=$(c_tests))
@if [ $(c_tests) = ON ]; then cd $(BUILD) && ctest --output-on-failure --parallel $(JOBS) $(1); fi
$(python) -m pytest tests/python $(2) $(PYTEST_FLAGS)
@[ $(c_tests) = ON ] || echo "The C tests were NOT run: they need cmocka (libcmocka-dev)."
endef

.PHONY: all demo lint clean test test-gpu test-vulkan test-fallback test-long test-arm test-workloads test-models soak verify verify-quick
.PHONY: speech fuzz fuzz-quick bench bench-gpu bench-batching bench-costs bench-serving bench-vulkan
.PHONY: install test-torch test-ray test-packages abi-record
.NOTPARALLEL:

all:
	$(call prepare,build)

install: all
	cmake --install $(BUILD) $(if $(PREFIX),--prefix $(PREFIX))

demo:
	$(call prepare,demo,$(with_python))
	@$(python) examples/demo.py

speech:
	$(call prepare,speech,$(with_python))
	@$(python) examples/speech.py --output-dir $(BUILD)/speech --device $(DEVICE) $(ARGS)

.PHONY: chat transcribe test-states bench-states
chat:
	$(call prepare,states,$(with_python))
	@$(export_smollm2)
	@$(python) examples/chat.py $(MODELS)/optimum/smollm2 --device $(DEVICE) $(ARGS)

transcribe:
	$(call prepare,states,$(with_python))
	@$(export_whisper)
	@$(if $(ARGS),,$(record_sentences))
	@$(python) examples/transcribe.py $(MODELS)/optimum/whisper --device $(DEVICE) $(or $(ARGS),$(BUILD)/recordings/*.wav)

.PHONY: embedding-service test-embedding-service
embedding-service:
	$(call prepare,embedding-service,$(with_python))
	@$(export_reranker)
	@$(python) examples/embedding_service.py --reranker $(MODELS)/optimum/reranker --device $(DEVICE) $(ARGS)

test-embedding-service:
	$(call prepare,embedding-clients,$(with_python))
	@$(export_reranker)
	RERANKER=$(MODELS)/optimum/reranker $(python) -m pytest tests/python/embeddings --device=$(DEVICE) -s $(PYTEST_FLAGS)

test:
	$(call run_tests,--label-exclude '^vulkan$$')

.PHONY: test-c
test-c:
	$(call prepare,c-tests,-DABREAST_TESTS=ON)
	cd $(BUILD) && ctest --output-on-failure --parallel $(JOBS) $(ARGS)

test-gpu:
	$(call run_tests,--label-exclude '^(cpu|vulkan)$$',--device=cuda)

.PHONY: test-gpu-families
test-gpu-families:
	@scripts/setup.sh c-tests
	$(call prepare,workloads,$(with_python) -DABREAST_TESTS=ON)
	set -e; for arch in $(CUDA_ARCHS); do \
	    export ABREAST_CUDA_ARCH=$$arch; \
	    $(BUILD)/bin/abreast doctor | grep "ok .*ABREAST_CUDA_ARCH=$$arch"; \
	    $(BUILD)/tests/test_conformance cuda; \
	    $(python) bench/agreement.py --models $(MODELS) --device cuda $(ARGS); \
	done

test-vulkan:
	$(call prepare,vulkan,$(with_python) -DABREAST_TESTS=ON)
	scripts/test-vulkan.sh $(BUILD) $(JOBS) $(interpreter) $(PYTEST_FLAGS)

test-fallback: BUILD = build-mock-gpu
test-fallback:
	$(call prepare,test,$(with_python) -DABREAST_MOCK_GPU=ON)
	$(python) -m pytest $(fallback_tests:%=tests/python/test_%.py) --device=cuda $(PYTEST_FLAGS)

.PHONY: test-free-threaded
test-free-threaded: BUILD = build-free-threaded
test-free-threaded:
	@mkdir -p $(BUILD) && scripts/setup.sh build && scripts/free-threaded-python.sh $(BUILD)/environment > $(BUILD)/interpreter
	@cmake -S . -B $(BUILD) --log-level=NOTICE $(with_python) -DABREAST_CUDA=OFF -DABREAST_VULKAN=OFF $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS) --target abreast_python
	$(python) -m pytest $(binding_tests:%=tests/python/test_%.py) --device=cpu $(PYTEST_FLAGS)

.PHONY: test-ml
test-ml:
	$(call prepare,ml,$(with_python))
	$(python) -m pytest tests/python/classical --device=$(DEVICE) -s $(PYTEST_FLAGS)

test-long: export ABREAST_TEST_EXITS = 500
test-long: test

test-arm:
	@scripts/setup.sh arm
	scripts/test-arm.sh $(BUILD)/arm $(JOBS) $(CMAKE_FLAGS)

.PHONY: build-macos
build-macos:
	@mkdir -p $(BUILD) && scripts/setup.sh macos > $(BUILD)/interpreter
	scripts/build-macos.sh $(BUILD)/macos $(JOBS) $(interpreter) $(CMAKE_FLAGS)

test-packages:
	@mkdir -p $(BUILD) && scripts/setup.sh packages > $(BUILD)/interpreter
	scripts/test-packages.sh $(interpreter) $(ARGS)

.PHONY: wheel
wheel:
	@mkdir -p $(BUILD) && scripts/setup.sh wheel > $(BUILD)/interpreter
	scripts/build-wheel.sh $(BUILD)/wheel $(JOBS) $(interpreter)

abi-record:
	$(call prepare,test)
	@$(interpreter) scripts/abi.py $(BUILD)/libabreast.so --record

soak:
	$(call prepare,c-tests,-DABREAST_TESTS=ON)
	$(BUILD)/tests/soak $(DEVICE) $(SOAK_SECONDS)

fuzz: fuzz_flags = -max_total_time=$(FUZZ_SECONDS)
fuzz-quick: fuzz_flags = -runs=10000 -DCMAKE_BUILD_TYPE=None # optimising would take longer than the runs
fuzz fuzz-quick:
	@mkdir -p $(BUILD) && scripts/setup.sh fuzz > $(BUILD)/interpreter
	scripts/fuzz.sh $(BUILD)/$@ $(JOBS) $(interpreter) $(fuzz_flags) $(CMAKE_FLAGS)

verify verify-quick:
	@scripts/setup.sh verify
	$(MAKE) -C verify -j$(JOBS) BUILD=$(abspath $(BUILD))/verify $(if $(filter verify,$@),all,quick)

test-torch:
	$(call prepare,workloads,$(with_python))
	$(python) -m pytest tests/python/pytorch $(PYTEST_FLAGS)

test-ray:
	$(call prepare,ray,$(with_python))
	$(python) -m pytest tests/python/cluster $(PYTEST_FLAGS)

.PHONY: test-drop-in
test-drop-in:
	$(call prepare,drop-in,$(with_python))
	$(python) bench/drop_in.py $(ARGS)

test-workloads:
	$(call prepare,workloads,$(with_python))
	$(python) bench/agreement.py --models $(MODELS) --device $(DEVICE) $(ARGS)

test-models:
	$(call prepare,models,$(with_python))
	$(python) bench/real_agreement.py --models $(MODELS) --device $(DEVICE) $(ARGS)

test-states:
	$(call prepare,states,$(with_python))
	@$(export_smollm2) && $(export_whisper) && $(export_t5) && $(record_sentences)
	$(python_with_examples) bench/state_agreement.py $(MODELS)/optimum $(BUILD)/recordings/*.wav --device $(DEVICE)
	$(python) -m pytest tests/python/test_server_sequences.py -k silero

bench-states:
	$(call prepare,states,$(with_python))
	@$(if $(filter cpu,$(DEVICE)),$(export_smollm2) && $(export_whisper))
	$(python) bench/decoding.py --models $(MODELS) --build $(BUILD) --device $(DEVICE) $(ARGS)

.PHONY: test-quantized bench-quantized
test-quantized:
	$(call prepare,workloads,$(with_python))
	$(python_with_examples) bench/quantized_agreement.py --models $(MODELS) --device $(DEVICE) $(ARGS)

bench-quantized:
	$(call prepare,workloads,$(with_python))
	@scripts/setup.sh states >/dev/null && $(export_smollm2)
	$(if $(AVX2_ONLY),LD_PRELOAD=$(abspath $(BUILD))/bench/libavx2_only.so) $(python_with_examples) bench/quantized.py --models $(MODELS) $(ARGS)

bench bench-gpu:
	$(call prepare,workloads,$(with_python))
	$(python) bench/side_by_side.py --models $(MODELS) --build $(BUILD) \
	    --device $(if $(filter bench-gpu,$@),cuda,cpu) $(ARGS)

bench-batching:
	$(call prepare,workloads,$(with_python))
	$(python) bench/batching.py --models $(MODELS) --build $(BUILD) --device $(DEVICE) $(ARGS)

.PHONY: bench-devices
bench-devices:
	$(call prepare,c-tests,-DABREAST_TESTS=ON)
	$(BUILD)/tests/bench_devices $(ARGS)

.PHONY: bench-ordinary
bench-ordinary:
	$(call prepare,workloads,$(with_python))
	$(python) bench/ordinary.py --models $(MODELS) --device $(DEVICE) $(ARGS)

.PHONY: bench-sweep
bench-sweep:
	$(call prepare,workloads,$(with_python))
	$(python) bench/sweep.py --device $(DEVICE) $(ARGS)

bench-costs:
	$(call prepare,workloads,$(with_python))
	$(python) bench/costs.py --models $(MODELS) --command $(BUILD)/bin/abreast --device $(DEVICE) $(ARGS)

bench-vulkan:
	$(call prepare,workloads,$(with_python))
	$(python) bench/vulkan_share.py --models $(MODELS) --command $(BUILD)/bin/abreast $(ARGS)

bench-serving:
	$(call prepare,serving,$(with_python))
	$(python_with_examples) bench/serving.py --command $(BUILD)/bin/abreast --device $(DEVICE) $(ARGS)

lint:
	$(call prepare,lint,$(with_python) -DABREAST_TESTS=ON)
	@clang-format --dry-run --Werror $(call c_sources,*.[ch]) $(call c_sources,*.cu) $(call c_sources,*.cuh)
	$(interpreter) scripts/check_layers.py $(BUILD)
	$(interpreter) -m ruff check
	$(interpreter) -m ruff format --check
	$(interpreter) -m mypy
	@echo clang-tidy && echo $(filter-out %/neon.c %/cuda/absent.c src/os/macos/%,$(call c_sources,*.c)) | xargs -n 1 -P $(JOBS) clang-tidy \
	    -p $(BUILD) --quiet $(addprefix --extra-arg=,-fno-caret-diagnostics $(analysis_budget))

clean:
	rm -rf $(BUILD)

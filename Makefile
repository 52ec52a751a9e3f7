MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ENCODER ?= google/siglip-so400m-patch14-384
PROMPT ?= Why is the sky blue? Answer in a few sentences.
QUANT ?= q8
BUILD ?= build
CLANG ?= clang-19
FUZZ_SECONDS ?= 6
# ON is for CI, as docs/testing.md describes. Every build is told, so that none keeps it.
GANDER_QUICK ?= OFF
# The Python version of the machine that runs the GPU archive.
GPU_PYTHON ?= 3.12
# Set this to a Python that has PyTorch and both requirements files, and nothing is installed.
TORCH_PYTHON ?= .venv-torch/bin/python

JOBS := $(shell getconf _NPROCESSORS_ONLN)
# Each worker's engine takes every core, so more than a few only get in each other's way.
WORKERS := -n auto --maxprocesses 4 --dist worksteal
PYTEST := -m pytest -q
C_FILES = $(shell find include src apps examples tests -name '*.[ch]')
race = '$(MODEL)' --quant $(QUANT) $(addprefix --peer ,$(PEERS)) $(BENCH_FLAGS)
MAKEFLAGS += --no-print-directory
export GANDER_BUILD := $(BUILD)
export GANDER_PROMPT := $(value PROMPT)

# $(call configure,FOLDER,OPTIONS) and $(call cmake,FOLDER,OPTIONS,TARGET)
configure = cmake -B $(1) -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF \
	-DGANDER_QUICK=$(GANDER_QUICK) $(CMAKE_FLAGS) $(2) >/dev/null
cmake = echo 'Building in $(1)' && $(call configure,$(1),$(2)) && \
	cmake --build $(1) -j $(JOBS) --target $(3)

.PHONY: all run test test-model test-all sanitize fuzz lint format check-model bench clean \
	test-gpu gpu-archive test-programs test-install test-arm venv torch \
	sanitize-programs fuzz-programs test-server bench-server \
	tensix-programs test-tensix test-tensix-quick bench-tensix \
	bench-steps bench-sweep bench-replies bench-quality bench-encoder bench-kernels

all:
	@tools/setup.sh build
	@$(call cmake,$(BUILD),,gander_cli gander_shared gander_kernels_shared)

run: all
	@printf '\n>>> %s\n' "$$GANDER_PROMPT"
	@$(BUILD)/gander run '$(MODEL)' --max-tokens 400 -- "$$GANDER_PROMPT" </dev/null
	@printf '\nTo chat with Qwen3.5 (a 1.7 GB download):\n  $(BUILD)/gander run Qwen/Qwen3.5-0.8B\n'

test-programs:
	@tools/setup.sh build test
	@$(call cmake,$(BUILD),-DGANDER_TESTS=ON,all)

test: test-programs venv
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	.venv/bin/python $(PYTEST) $(WORKERS) -m 'not long and not download and not torch and not install and not gpu and not tensix'

test-install: test-programs venv
	.venv/bin/python $(PYTEST) -m install

test-arm:
	@tools/setup.sh build arm
	@$(call cmake,$(BUILD)/arm,--toolchain cmake/aarch64.cmake -DGANDER_ENGINE=OFF -DGANDER_CUDA=OFF -DGANDER_TESTS=ON,test_kernels)
	ctest --test-dir $(BUILD)/arm -j $(JOBS) --output-on-failure

test-gpu: test-programs venv
	@tools/setup.sh amd
	@$(call cmake,$(BUILD),,fibre_programs)
	.venv/bin/python $(PYTEST) -n 2 --dist loadfile -m gpu

tensix-programs: venv
	@tools/setup.sh build test tensix
	@tools/setup.sh --venv .venv tests/tensix/requirements.txt
	@$(call cmake,$(BUILD),-DGANDER_TESTS=ON,tensix_programs)

test-tensix-quick: tensix-programs
	.venv/bin/python $(PYTEST) $(WORKERS) -m 'tensix and not long' tests/tensix

test-tensix: tensix-programs
	$(BUILD)/tests/tensix/test_tensix 1000 2
	.venv/bin/python $(PYTEST) $(WORKERS) tests/tensix

bench-tensix: tensix-programs
	PYTHONPATH=$(BUILD)/python .venv/bin/python -m tools.tensix

gpu-archive: test-programs
	@tools/setup.sh pack python
	tools/gpu.sh pack $(BUILD) $(GPU_PYTHON)

test-model: test-programs venv
	.venv/bin/python $(PYTEST) -m 'download and not long'

test-server: test-programs venv
	@tools/setup.sh browser
	@tools/setup.sh --venv .venv tests/server/requirements.txt
	.venv/bin/python $(PYTEST) -m long tests/server
	@$(call cmake,$(BUILD)/threads,-DGANDER_SANITIZE=ON -DGANDER_SANITIZERS=thread -DGANDER_CUDA=OFF -DGANDER_TENSIX=OFF,gander_cli)
	GANDER_BUILD=$(BUILD)/threads .venv/bin/python $(PYTEST) -m 'not long' tests/server/test_operations.py tests/server/test_cache.py

test-all: test test-install test-arm test-gpu test-tensix test-model test-server lint sanitize fuzz torch
	$(BUILD)/tests/test_kernels 3 100
	@$(call cmake,$(BUILD)/sanitize,,fibre_programs)
	GANDER_BUILD=$(BUILD)/sanitize .venv/bin/python $(PYTEST) -n 2 tests/test_gpu.py
	GANDER_BUILD=$(BUILD)/sanitize .venv/bin/python $(PYTEST) $(WORKERS) -m sweep tests/test_*.py tests/server
	.venv/bin/python $(PYTEST) -m 'long and not tensix' --ignore tests/server
	$(TORCH_PYTHON) $(PYTEST) -m torch

sanitize-programs:
	@tools/setup.sh build test
	@$(call cmake,$(BUILD)/sanitize,-DGANDER_TESTS=ON -DGANDER_SANITIZE=ON -DGANDER_CUDA=OFF,all)

sanitize: sanitize-programs venv
	ctest --test-dir $(BUILD)/sanitize -j $(JOBS) --output-on-failure
	GANDER_BUILD=$(BUILD)/sanitize .venv/bin/python $(PYTEST) $(WORKERS) \
		--ignore tests/package --ignore tests/tensix -m 'not long and not download and not torch and not install and not gpu and not unsanitized and not sweep'

fuzz-programs:
	@tools/setup.sh build fuzz
	@$(call cmake,$(BUILD)/fuzz,-DCMAKE_C_COMPILER=$(CLANG) -DGANDER_FUZZ=ON -DGANDER_CUDA=OFF -DGANDER_SANITIZE=ON,all)

fuzz: fuzz-programs
	tests/fuzz/run.sh $(BUILD)/fuzz $(FUZZ_SECONDS) $(FUZZERS)

# clang-tidy needs only a build's commands. In a folder of their own, they disturb no running test.
lint: venv
	@tools/setup.sh build test lint arm
	@$(call configure,$(BUILD)/lint,-DGANDER_TESTS=ON)
	@clang-format --dry-run --Werror $(C_FILES)
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy
	GANDER_BUILD=$(BUILD)/lint .venv/bin/python -m tools.tidy

format: venv
	@tools/setup.sh lint
	@clang-format -i $(C_FILES)
	.venv/bin/ruff format

check-model: test-programs torch
	$(TORCH_PYTHON) -m tools.check_model '$(MODEL)' $(addprefix --images ,$(IMAGES))

# Flags belong to one benchmark, so with them this is the first alone.
bench: bench-steps
ifndef BENCH_FLAGS
	@for part in sweep replies server quality encoder kernels; do $(MAKE) bench-$$part || exit; done
endif

bench-steps: test-programs venv
	.venv/bin/python -m tools.bench $(race)

bench-sweep: test-programs venv
	PYTHONPATH=$(BUILD)/python .venv/bin/python -m tools.sweep '$(MODEL)' '$(ENCODER)' $(BENCH_FLAGS)

bench-replies: test-programs venv
	.venv/bin/python -m tools.bench_replies $(race)

bench-server: test-programs venv
	.venv/bin/python -m tools.bench_server $(race)

bench-quality: test-programs venv
	.venv/bin/python -m tools.bench_quality '$(MODEL)' $(QUALITY_FLAGS) $(BENCH_FLAGS)

bench-encoder: all torch
	$(TORCH_PYTHON) -m tools.bench_encoder '$(ENCODER)' $(BENCH_FLAGS)

bench-kernels: test-programs torch
	PYTHONPATH=$(BUILD)/python $(TORCH_PYTHON) -m tools.bench_kernels $(KERNEL_FLAGS) $(BENCH_FLAGS)

venv:
	@tools/setup.sh --venv .venv tests/requirements.txt

torch:
ifeq ($(origin TORCH_PYTHON),file)
	@tools/setup.sh --venv .venv-torch tests/requirements.txt tools/requirements.txt
endif

clean:
	rm -rf $(BUILD)

# Every target sets up what it needs, in .venv and build.
PYTHON ?= python3
BIN := .venv/bin
SOURCES := CMakeLists.txt pyproject.toml $(wildcard include/*/*.h src/*/*.cu src/*/*.[ch] src/*/*/*.[ch])
C_FILES := $(wildcard include/*/*.h src/*/*.cu src/*/*.[ch] src/*/*/*.[ch] tests/c/*.[ch] tests/c/*/*.[ch] examples/c/*.c)
JOBS := $(shell nproc)
ADDRESS := address,undefined
FUZZERS := weights packed nests schedules ptx
FUZZ_SECONDS := 600
# How far clang-tidy follows the paths through one function. This is clang's own default.
ANALYZER_NODES := 225000

MAKEFLAGS += --no-print-directory

.PHONY: demo release test test-c test-python test-long test-threads test-install test-models test-emulated test-torch test-browser test-tutorials aarch64 fuzz lint format weights gpu-data gpu-weights bench gpu-bench visit visit-kit visit-results clean

demo: .venv/installed
	$(BIN)/loopcast tune gemm:m=512,n=512,k=512 --out runs/demo

test: test-c test-python

# The folder in build, and CMake's options.
build_c = $(BIN)/cmake -S . -B build/$(1) -DLOOPCAST_WERROR=ON $(2) && \
  $(BIN)/cmake --build build/$(1) --parallel $(JOBS)
# For builds that never run.
UNOPTIMIZED := -DCMAKE_C_FLAGS_RELEASE=-DNDEBUG
CTEST := $(BIN)/ctest --output-on-failure --parallel $(JOBS) --test-dir

release: .venv/tools
	$(call build_c,release)

test-c: release
	$(CTEST) build/release
	$(call build_c,address,-DLOOPCAST_SANITIZE="$(ADDRESS)") && $(CTEST) build/address

# With the plain kernels, so that training and the search are tested on those too.
# ThreadSanitizer cannot map its memory where addresses are very random.
test-threads: .venv/tools
	$(call build_c,thread,-DLOOPCAST_SANITIZE=thread -DLOOPCAST_PLAIN=ON)
	setarch -R $(CTEST) build/thread -L threads

# Downloads TVM again, into an environment of its own.
test-install: release
	tests/install/run

# Downloads its models from Hugging Face.
test-models: .venv/installed .venv/tools
	$(BIN)/pytest -q tests/models

# PyTorch takes gigabytes, and TVM imports it wherever it is, so it gets an environment of its own.
test-torch: build/torch/installed
	build/torch/bin/pytest -q tests/torch

# From a wheel, as users get it.
build/torch/installed: $(SOURCES) $(shell find python -name '*.py' -o -name '*.safetensors')
	$(PYTHON) -m venv build/torch
	build/torch/bin/pip install --quiet --disable-pip-version-check '.[torch]' pytest transformers
	touch $@

test-tutorials: .venv/installed .venv/tools
	$(BIN)/pytest -q tests/tutorials

# Needs chromium, or Chrome.
test-browser: .venv/installed .venv/tools
	$(BIN)/pytest -q tests/browser

# Needs gcc-aarch64-linux-gnu and qemu-user.
test-emulated: .venv/installed .venv/tools
	$(BIN)/pytest -q tests/emulated

# Needs gcc-aarch64-linux-gnu.
aarch64: .venv/tools
	$(call build_c,aarch64,$(UNOPTIMIZED) -DLOOPCAST_TESTS=OFF --toolchain $(abspath cmake/aarch64.cmake))

# Needs clang with its runtime libraries. What a fuzzer finds is saved in build/fuzz.
fuzz: .venv/tools
	$(call build_c,fuzz,-DCMAKE_C_COMPILER=clang -DLOOPCAST_FUZZ=ON -DLOOPCAST_SANITIZE="$(ADDRESS)")
	cd build/fuzz && for name in $(FUZZERS); do \
	  mkdir -p corpus/$$name && tests/c/check_$$name corpus/$$name/seed && \
	  tests/c/fuzz_$$name -max_total_time=$(FUZZ_SECONDS) -timeout=20 corpus/$$name || exit 1; \
	done

# The tests of bundles need the runner, and the stand-in for NVIDIA's driver.
test-python: .venv/installed release
	$(BIN)/pytest -q --numprocesses $(JOBS) --dist worksteal -m "not long"

test-long: .venv/installed release
	$(BIN)/pytest -q --numprocesses $(JOBS) -m long

lint: .venv/installed .venv/tools
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cmake -S . -B build/lint $(UNOPTIMIZED) -DLOOPCAST_WERROR=ON -DLOOPCAST_TVM=ON \
	  -DPython_EXECUTABLE=$(abspath $(BIN)/python) -Dtvm_ffi_ROOT="$$($(BIN)/tvm-ffi-config --cmakedir)"
	$(BIN)/cmake --build build/lint --target loopcast_tvm --parallel $(JOBS)
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -n 4 -P $(JOBS) $(BIN)/clang-tidy -p build/lint --quiet \
	  $(addprefix --extra-arg=,-Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES))

format: .venv/tools
	$(BIN)/clang-format -i $(C_FILES)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

weights: .venv/installed
	$(BIN)/loopcast train --config configs/cpu.yaml

# Folders of public logs under LOOPCAST_PUBLIC_DATA, each with its device.
PUBLIC_LOGS := ansor/a100-bennu@a100 ansor/a100-mmperf@a100 ansor/k80-roller@k80 \
  ansor/mi50-roller@mi50 ansor/v100-roller@v100 ansor/v100-roller_add@v100 \
  ansor/v100-roller_add_relu@v100 metaschedule/a100-googlenet@a100 metaschedule/a100-resnet34@a100

gpu-data: .venv/installed
	for log in $(PUBLIC_LOGS); do \
	  folder=$${log%@*}; out=runs/gpu/$${folder#*/}.parquet; [ -e $$out ] || \
	  $(BIN)/loopcast import "$${LOOPCAST_PUBLIC_DATA:?see docs/cost-model.md}/$$folder" \
	    --device $${log#*@} --out $$out || exit 1; \
	done
	$(foreach own,$(wildcard data/gpu-*-train.parquet),cp $(own) runs/gpu;)

gpu-weights: gpu-data
	$(BIN)/loopcast train --config configs/gpu.yaml

gpu-bench: gpu-data .venv/tools
	for name in gpu_training gpu_ranking gpu_baseline gpu_fidelity ablation registers \
	  gpu_execution gpu_tensorization gpu_models; do $(BIN)/python benchmarks/$$name.py || exit 1; done

# A first visit to a GPU, as CONTRIBUTING.md describes it.
VISIT ?= runs/visit
VISIT_DEVICE ?= h100
VISIT_CONFIGS ?= configs/visit
VISIT_PYTHON ?= 3.12
VISIT_RESULTS ?= $(VISIT)/visit-results.tar.gz

visit: .venv/installed
	$(BIN)/python benchmarks/visit_prepare.py $(VISIT) $(VISIT_DEVICE) $(VISIT_CONFIGS)

visit-kit: | $(BIN)/python
	PIP="$${PIP:-$(BIN)/pip}" sh benchmarks/visit_kit.sh $(VISIT)/kit $(VISIT_PYTHON)

visit-results: .venv/installed $(if $(LOOPCAST_PUBLIC_DATA),gpu-data)
	$(BIN)/python benchmarks/visit_results.py $(VISIT_RESULTS) $(VISIT) $(VISIT_DEVICE) \
	  $(VISIT_CONFIGS) $(if $(LOOPCAST_PUBLIC_DATA),--with-logs)

bench: .venv/installed .venv/tools
	for name in ranking scoring searching learners repeatability memory online tensorization allocation models \
	  compiling fidelity diagnosis kills scaling calling narrow_models lengths onnx_nodes random_graphs \
	  random_ranges exporting accuracy kernel_suite labels recipes; do $(BIN)/python benchmarks/$$name.py || exit 1; done

clean:
	rm -rf .venv build

$(BIN)/python:
	$(PYTHON) -m venv .venv

# An editable install lists its modules, so it is made again when the packages change.
.venv/installed: $(SOURCES) $(wildcard python/loopcast/*/__init__.py) | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/tools: requirements-dev.txt | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

# Every target sets up what it needs, in .venv and build.
PYTHON ?= python3
BIN := .venv/bin
SOURCES := CMakeLists.txt pyproject.toml $(wildcard include/*/*.h src/*/*.[ch] src/*/*/*.[ch])
C_FILES := $(wildcard include/*/*.h src/*/*.[ch] src/*/*/*.[ch] tests/c/*.[ch] tests/c/*/*.c)
JOBS := $(shell nproc)

MAKEFLAGS += --no-print-directory

.PHONY: demo test test-c test-python lint format weights gpu-data gpu-weights bench gpu-bench clean

demo: .venv/installed
	$(BIN)/loopcast tune gemm:m=512,n=512,k=512 --out runs/demo

test: test-c test-python

test-c: .venv/tools
	for sanitize in OFF ON; do \
	  $(BIN)/cmake -S . -B build/sanitize-$$sanitize -DLOOPCAST_WERROR=ON -DLOOPCAST_SANITIZE=$$sanitize && \
	  $(BIN)/cmake --build build/sanitize-$$sanitize --parallel $(JOBS) && \
	  $(BIN)/ctest --test-dir build/sanitize-$$sanitize --output-on-failure --parallel $(JOBS) || exit 1; \
	done

test-python: .venv/installed .venv/tools
	$(BIN)/pytest -q

lint: .venv/installed .venv/tools
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/cmake -S . -B build/lint -DLOOPCAST_WERROR=ON -DLOOPCAST_TVM=ON \
	  -DPython_EXECUTABLE=$(abspath $(BIN)/python) -Dtvm_ffi_ROOT="$$($(BIN)/tvm-ffi-config --cmakedir)"
	$(BIN)/cmake --build build/lint --target loopcast_tvm --parallel $(JOBS)
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -n 4 -P $(JOBS) $(BIN)/clang-tidy -p build/lint --quiet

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
	  $(BIN)/loopcast import "$${LOOPCAST_PUBLIC_DATA:?see docs/gpu-model.md}/$$folder" \
	    --device $${log#*@} --out $$out || exit 1; \
	done

gpu-weights: gpu-data
	$(BIN)/loopcast train --config configs/gpu.yaml

gpu-bench: gpu-data .venv/tools
	for name in gpu_training gpu_ranking gpu_baseline ablation registers; do $(BIN)/python benchmarks/$$name.py || exit 1; done

bench: .venv/installed .venv/tools
	for name in ranking scoring searching repeatability memory online tensorization allocation models; do $(BIN)/python benchmarks/$$name.py || exit 1; done

clean:
	rm -rf .venv build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/tools: requirements-dev.txt | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

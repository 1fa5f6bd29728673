# make                 the shared and static libraries, in build/library
# make demo            train a small classifier: stock, converted and compiled
# make test            test-c, test-gpu and test-python, which takes PYTEST_ARGS
# make bench ARGS=...  time the kernels beside their peers; ARGS=--help lists the options
# make tune ARGS=...   refit the GPU planners to this machine's card
# make test-install    install by every route, and run programs against each install
# make wheel           a wheel, in dist
# make lint            clang-format, clang-tidy, ruff and mypy
# make sanitize-gpu    compute-sanitizer over the quick cases
#
# Each sets up what it needs, in .venv and build/. With PYTHON=/path/to/python it fetches nothing,
# and installs only trimtab, into that environment. CMAKE_ARGS reaches every CMake build.

# With no GPU, the demo has no use for CUDA kernels.
ifeq ($(MAKECMDGOALS)$(shell nvidia-smi -L 2>/dev/null | grep -m1 ^GPU),demo)
  BUILD ?= build/demo
  override CMAKE_ARGS := -DTRIMTAB_WITH_CUDA=OFF $(CMAKE_ARGS)
endif
BUILD ?= build
CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell getconf _NPROCESSORS_ONLN)
export CMAKE_ARGS CMAKE_BUILD_PARALLEL_LEVEL

ifdef PYTHON
  python := $(abspath $(shell command -v $(PYTHON)))
  $(if $(python),,$(error PYTHON: there is no program $(PYTHON)))
  environment =
  pytest_selection := -m 'not pretrained and not large and not slow'
else
  python := $(CURDIR)/.venv/bin/python
  environment = .venv/has-$(1)
endif
# The environment may be where CMake and Ninja are.
export PATH := $(dir $(python)):$(PATH)
MAKEFLAGS += --no-print-directory

# pip's build also serves the GPU tests and the benchmark, so that the CUDA kernels are compiled only
# once. Without isolation its paths stay the same, so that the next build is incremental.
pip = SKBUILD_BUILD_DIR=$(BUILD)/python CMAKE_ARGS="-DTRIMTAB_TESTS=ON $(CMAKE_ARGS)" $(python) -m pip
pip_install = $(pip) install --no-build-isolation
ctest = ctest --output-on-failure --test-dir
c_files = $(shell find include src python tests examples bench ! -path '*/released/*' \
  \( -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp' \))

.NOTPARALLEL:
.PHONY: library package wheel demo bench tune test test-c test-gpu test-python test-install cmocka \
  gpu-tests sanitize-gpu lint clean

library:
	cmake -S . -B $(BUILD)/library $(CMAKE_ARGS)
	cmake --build $(BUILD)/library

.venv/has-tools:
	python3 -m venv .venv
	$(python) -m pip install --upgrade scikit-build-core apache-tvm-ffi cmake ninja
	touch $@

.venv/has-%: pyproject.toml .venv/has-tools
	$(pip_install) '.[$*]'
	touch $@

package: $(call environment,tools)
	$(pip_install) --no-deps --no-index .

wheel: $(call environment,tools)
	$(pip) wheel --no-build-isolation --no-deps --no-index --wheel-dir dist .

demo: $(call environment,demo) package
	$(python) examples/demo.py

# PyPI's current oneDNN needs SYCL and brings threads of its own. conda-forge's shares PyTorch's.
# Without it the benchmark shows that peer as missing.
$(BUILD)/onednn/lib/libdnnl.so.3:
ifndef PYTHON
	-micromamba create --yes --quiet --prefix $(abspath $(BUILD))/onednn --channel conda-forge \
	  'onednn=3.13=omp*'
endif

bench: $(call environment,bench) package $(BUILD)/onednn/lib/libdnnl.so.3
	cmake --build $(BUILD)/python --target bench_c
	BUILD=$(BUILD) $(python) -m bench $(ARGS)

tune: $(call environment,bench) package
	$(python) -m tools.tune $(ARGS)

test: test-c test-gpu test-python

# The tests do without it where it cannot be had, and CMake says so.
cmocka:
ifndef PYTHON
	@echo '#include <cmocka.h>' | $(CC) -E - >/dev/null 2>&1 || \
	  { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq libcmocka-dev; } || \
	  echo "Could not install cmocka (libcmocka-dev). Install it to run all of the C tests."
endif

test-c: $(call environment,tools) cmocka
	cmake -S . -B $(BUILD)/c -DTRIMTAB_TESTS=ON $(CMAKE_ARGS) -DTRIMTAB_WITH_CUDA=OFF
	cmake --build $(BUILD)/c
	$(ctest) $(BUILD)/c

# The package does without BLAS, which these tests want.
gpu-tests: $(call environment,test) cmocka package
	cmake -DTRIMTAB_BLAS=ON $(CMAKE_ARGS) $(BUILD)/python
	cmake --build $(BUILD)/python --target gpu_tests

test-gpu: gpu-tests
	$(ctest) $(BUILD)/python -R 'hopper|ampere|no_gpu'

test-python: $(call environment,test) package
	$(python) -m pytest $(pytest_selection) $(PYTEST_ARGS)

test-install: library
	tests/install/toolkits.sh
	tests/install/c.sh $(BUILD)/library
	tests/install/subproject.sh $(BUILD)/subproject $(CMAKE_ARGS)
	tests/install/python.sh

# The tools are slow, so processes share the cases out. They use the package's build, which has no
# cuBLAS: its Hopper kernels fault under racecheck, even in a program that calls nothing else.
sanitize-gpu: $(call environment,test) cmocka package
	cmake --build $(BUILD)/python --target run_cases
	for path in hopper ampere; do for tool in memcheck racecheck; do \
	  seq 0 $$(($(CMAKE_BUILD_PARALLEL_LEVEL) - 1)) | TRIMTAB_CUDA_PATH=$$path xargs -P 0 -I{} \
	    compute-sanitizer --tool $$tool --error-exitcode 1 \
	    $(BUILD)/python/tests/c/run_cases --device cuda --quick --jobs 1 \
	    --shard {}/$(CMAKE_BUILD_PARALLEL_LEVEL) $$([ $$tool = memcheck ] || echo --once) $(ARGS) \
	    || exit; \
	done; done

# The CPU's code is the same for every instruction set but for one header, which two files cover.
cpu_paths = $(if $(filter x86_64,$(shell uname -m)),avx2 avx512,neon) portable
tidy = cmake -S . -B $(BUILD)/$(1) -DTRIMTAB_TESTS=ON -DTRIMTAB_PYTHON=ON -DCMAKE_C_COMPILER=clang \
  -DPython_EXECUTABLE=$(python) $(CMAKE_ARGS) '-DTRIMTAB_CPU_PATHS=$(2)' && \
  run-clang-tidy -quiet -j $(CMAKE_BUILD_PARALLEL_LEVEL) -p $(BUILD)/$(1) $(3)

lint: $(call environment,lint)
	@clang-format --dry-run -Werror $(c_files)
	$(python) -m ruff check
	$(python) -m ruff format --check
	$(python) -m mypy
	$(call tidy,lint,$(firstword $(cpu_paths)),'\.c$$')
	$(call tidy,lint-paths,$(subst $() ,;,$(wordlist 2,9,$(cpu_paths))),'norm_forward\.c$$|multiply\.c$$')
	$(python) python/compile_node.py --tidy

clean:
	rm -rf $(BUILD)

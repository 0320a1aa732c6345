# Each target sets up what it needs. docs/development.md says what they check.
SHELL := bash
PYTHON ?= python3
CUDA ?= $(if $(shell command -v nvcc),ON,OFF)
CROSS ?= $(if $(filter x86_64,$(shell uname -m)),aarch64,x86_64)
CUDA_ARCHITECTURES ?= 80
CUDA_ON_HOST ?= ON
ENGINE_MODELS ?= ON
FUZZ_SECONDS ?= 60

export CROSS
export LLVM_OPENMP := $(CURDIR)/build/openmp/usr/lib/llvm-19/lib
export VIRTUAL_ENV := $(CURDIR)/.venv
export PATH := $(VIRTUAL_ENV)/bin:$(PATH)

CORES := $(shell getconf _NPROCESSORS_ONLN)
CXX_FILES = $(shell find $(wildcard include src python tests bench examples) \
                    -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
TIDY_FILES = $(filter-out src/backends/cuda/%,$(filter %.cc,$(CXX_FILES)))
# Ninja would complain of the job server that MAKEFLAGS names, which make does not pass on.
build = cmake --preset $(1) --log-level=WARNING && MAKEFLAGS= cmake --build build/$(1) $(2) -- --quiet

.PHONY: demo test checks module test-python test-cpp lint types tidy format \
        test-tsan test-cross test-packages test-architectures gpu-check fuzz clang clean

demo: CUDA = OFF
demo: CUDA_ON_HOST = OFF
demo: ENGINE_MODELS = OFF
demo: module
	maskfuse demo

# A third job keeps two cores busy while another waits on a download.
test:
	@$(MAKE) --no-print-directory --jobs=3 --output-sync=target --keep-going checks

checks: .venv/test.done test-cpp test-python types tidy lint

# Set-up

.venv/uv.done:
	scripts/install-packages g++ libhwy-dev libgtest-dev python3-dev python3-venv
	$(PYTHON) -m venv .venv
	pip install --quiet uv==0.14.0
	@touch $@

.PRECIOUS: .venv/%.done
.venv/%.done: .venv/uv.done pyproject.toml
	uv pip install --quiet --group $*
	@touch $@

# uv locks the environment while it installs, so the quick groups go before the slow one.
.venv/test.done: | .venv/build.done .venv/lint.done

module: .venv/build.done | $(if $(filter-out demo module,$(MAKECMDGOALS)),.venv/test.done)
	uv pip install --no-build-isolation --reinstall-package maskfuse --editable . \
	  -C build-dir=build/python -C cmake.define.MASKFUSE_UNITY=ON -C cmake.define.MASKFUSE_CUDA=$(CUDA) \
	  -C cmake.define.MASKFUSE_CUDA_ARCHITECTURES=$(CUDA_ARCHITECTURES) \
	  -C cmake.define.MASKFUSE_CUDA_ON_HOST=$(CUDA_ON_HOST) \
	  -C cmake.define.MASKFUSE_ENGINE_MODELS=$(ENGINE_MODELS)

# What `make test` runs

# The workers share cores, so idle threads must sleep and not spin.
test-python: module .venv/test.done
	OMP_WAIT_POLICY=passive pytest --quiet --numprocesses=$(CORES) --maxprocesses=4 --dist=loadfile

test-cpp: .venv/build.done
	$(call build,asan)
	OMP_WAIT_POLICY=passive ctest --test-dir build/asan --output-on-failure

lint: .venv/lint.done
	ruff check
	ruff format --check
	@clang-format --dry-run --Werror $(CXX_FILES)

types: module .venv/test.done
	mypy

# clang-tidy ships no omp.h, so it borrows the compiler's.
tidy: .venv/build.done .venv/lint.done
	cmake --preset lint --log-level=WARNING
	@echo $(TIDY_FILES) | xargs -n 1 -P $(CORES) clang-tidy --quiet -p build/lint \
	  --extra-arg=-idirafter$$($(CXX) -print-file-name=include)

# Slower checks

clang: $(LLVM_OPENMP)
	scripts/install-packages clang-19 libclang-rt-19-dev

# Installing this version would remove any other, so it is unpacked here.
$(LLVM_OPENMP):
	scripts/unpack-packages $$(dpkg --print-architecture) build/openmp libomp-19-dev libomp5-19

# LLVM's OpenMP tells TSan about its synchronisation. GCC's does not, and gives false reports.
test-tsan: clang .venv/build.done
	$(call build,tsan)
	OMP_TOOL_LIBRARIES=$(LLVM_OPENMP)/libarcher.so TSAN_OPTIONS=ignore_noninstrumented_modules=1 \
	  OMP_WAIT_POLICY=passive ctest --test-dir build/tsan -R api --output-on-failure

test-cross: .venv/build.done build/libraries-$(CROSS)/usr
	scripts/install-packages g++-$(subst _,-,$(CROSS))-linux-gnu qemu-user
	$(call build,cross)
	ctest --test-dir build/cross --verbose

build/libraries-$(CROSS)/usr:
	scripts/unpack-packages $(if $(filter aarch64,$(CROSS)),arm64,amd64) $(@D) \
	  libhwy-dev '?name(^libhwy1)' libgtest-dev libgmock-dev

test-packages: .venv/build.done
	scripts/check-packages

test-architectures: module .venv/test.done .venv/examples.done
	PYTHONPATH=tests/python/support python tests/architectures/sweep.py
	python examples/embed_sentences.py --count 64
	python examples/rank_answers.py --steps 1

gpu-check: CUDA = ON
gpu-check: CUDA_ARCHITECTURES = $(shell nvidia-smi -i 0 --query-gpu=compute_cap --format=csv,noheader | tr -d .)
gpu-check: module
	scripts/gpu-check

fuzz: clang .venv/build.done .venv/fuzz.done
	$(call build,fuzz,--target fuzz_api _native)
	scripts/fuzz $(FUZZ_SECONDS)

format: .venv/lint.done
	ruff check --fix-only
	ruff format
	@clang-format -i $(CXX_FILES)

clean:
	rm -rf .venv build dist

# Each target does its own set-up on Debian or Ubuntu, and says what it installs.
#
#   make run      build, then run a real layer on the best device there is, check it and time it
#   make test     build, then run every test that this machine can
#   make build    build/bin/convolt and build/lib/libconvolt.so
#   make python   .venv, with convolt and PyTorch in it
#   make lint     clang-format, clang-tidy, ruff and mypy
#   make sanitize test the problems and the CPU device under AddressSanitizer and UndefinedBehaviorSanitizer
#   make pack     precompile the common kernels for Hopper, so that a first call compiles none (about 10 minutes)
#   make wheel    dist/convolt-*.whl, with those kernels and the PyTorch adapter in it

LAYER ?= conv n=32 c=128 k=128 input=28x28 filter=3x3 pad=1
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
WHEEL_FLAGS ?=

venv := $(CURDIR)/.venv
configure := cmake -S . -B build -G Ninja --log-level=WARNING $(CMAKE_FLAGS)
compile := cmake --build build --parallel $(JOBS)
amd_tools = $$(test -e $(venv)/rocm && echo CONVOLT_HIPRTC=$(venv)/rocm/lib/libhiprtc.so LLVM_OBJDUMP=$(venv)/rocm/bin/llvm-objdump)

.PHONY: run test build configure-python python lint sanitize pack wheel clean
.NOTPARALLEL:

run: build
	build/bin/convolt run $(LAYER)

build:
	@tools/setup.sh system nvrtc
	$(configure)
	$(compile) --target convolt_cli

configure-python:
	@tools/setup.sh system python nvrtc
	$(configure) -DCONVOLT_PYTHON=ON -DPython_EXECUTABLE=$(venv)/bin/python

python: configure-python
	$(compile) --target python convolt_cli
	echo $(CURDIR)/build/python > "$$($(venv)/bin/python -c 'import site; print(site.getsitepackages()[0])')/convolt.pth"

test: python
	@tools/setup.sh hiprtc
	$(compile)
	env OMP_WAIT_POLICY=passive $(amd_tools) ctest --test-dir build --parallel $(JOBS) --output-on-failure --no-tests=error

lint: configure-python
	@tools/setup.sh lint
	PATH=$(venv)/bin:$$PATH tools/lint.sh

sanitize:
	@tools/setup.sh system
	$(configure)
	$(compile) --target test_sanitized
	OMP_WAIT_POLICY=passive CONVOLT_TEST_SCALE=0.3 build/bin/test_sanitized --gtest_brief=1 --gtest_filter='-*/avx512'

pack: python
	$(compile) --target pack

wheel: configure-python
	LD_LIBRARY_PATH=$$(echo $(venv)/lib/python*/site-packages/nvidia/cu13/lib) $(venv)/bin/uv build --wheel \
	  --python $(venv)/bin/python --no-build-isolation -C cmake.define.CONVOLT_PACK=ON $(WHEEL_FLAGS)

clean:
	rm -rf build

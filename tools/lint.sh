#!/usr/bin/env bash
# Runs every linter, with warnings as errors. `make lint` installs them and configures the build that clang-tidy reads.
set -uo pipefail
cd "$(dirname "$0")/.."

files() { git ls-files --cached --others --exclude-standard "$@"; }
status=0

echo "lint: clang-format"
files '*.cpp' '*.hpp' '*.cuh' | xargs clang-format --dry-run --Werror || status=1
echo "lint: ruff"
ruff check --quiet . || status=1
ruff format --quiet --diff . || status=1
echo "lint: mypy"
mypy || status=1
echo "lint: clang-tidy"
# clang must read the headers of the GCC that builds, which need not be the one that it would find.
tidy=(clang-tidy --quiet "--extra-arg=--gcc-install-dir=$(dirname "$("${CXX:-c++}" -print-libgcc-file-name)")")
files '*.cpp' | xargs -n 1 -P "$(nproc)" "${tidy[@]}" -p build || status=1
# Device code is in no translation unit, so each kernel's header is read as the simulator compiles it.
files 'src/families/*.cuh' | xargs -P "$(nproc)" -I {} "${tidy[@]}" {} -- -x c++-header -std=c++20 -Isrc \
  -Iinclude -DCONVOLT_SIMULATOR -DCONVOLT_VENDOR=nvidia -DCONVOLT_VERSION=90 -include tile/isa.cuh || status=1
exit $status

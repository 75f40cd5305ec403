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
files '*.cpp' | xargs -n 1 -P "$(nproc)" clang-tidy -p build --quiet || status=1
# Device code is in no translation unit, so each kernel's header is read as the simulator compiles it.
files 'src/families/*.cuh' | xargs -P "$(nproc)" -I {} clang-tidy --quiet {} -- -x c++-header -std=c++20 -Isrc \
  -Iinclude -DCONVOLT_SIMULATOR -DCONVOLT_VENDOR=nvidia -DCONVOLT_VERSION=90 -include tile/isa.cuh || status=1
exit $status

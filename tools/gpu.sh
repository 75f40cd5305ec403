#!/usr/bin/env bash
# Builds, tests and times convolt on a machine with a GPU, and leaves the logs and tables in a folder (default:
# build/results). It installs nothing: python3 must have PyTorch, nanobind and pytest, and timm for the whole models.
#
#   tools/gpu.sh [FOLDER] [build] [test] [layers] [models]
set -uo pipefail
results=$(realpath -m "${1:-$(dirname "$0")/../build/results}")
shift
cd "$(dirname "$0")/.."
mkdir -p "$results"
export PYTHONPATH=$PWD/build/python PYTHONUNBUFFERED=1

step_build() {
  cmake -S . -B build -G Ninja -DCONVOLT_PYTHON=ON -DPython_EXECUTABLE="$(command -v python3)" &&
    cmake --build build && build/bin/convolt devices
}

step_test() { ctest --test-dir build --parallel "$(nproc)" --output-on-failure; }

step_layers() {
  python3 bench/versus.py bench/workloads/conv/*.txt bench/workloads/*.txt --csv "$results/layers.csv" &&
    python3 bench/host.py
}

step_models() {
  for side in torch torch-searched convolt convolt-fused; do python3 bench/steps.py $side || return; done
  python3 bench/steps.py convolt --check && python3 bench/steps.py convolt-fused --check
}

(($#)) || set -- build test layers models
status=0
for step in "$@"; do
  "step_$step" 2>&1 | tee "$results/$step.log" && continue
  status=1
  [[ $step != build ]] || break
done
exit $status

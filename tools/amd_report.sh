#!/usr/bin/env bash
# Sets up, builds, tests and times convolt on an AMD GPU, beside MIOpen through PyTorch, and writes amd-report.txt.
# Needs ROCm 6 or 7.
set -uo pipefail
cd "$(dirname "$0")/.."

describe_machine() {
  git rev-parse --short HEAD
  uname -sr
  echo "ROCm $(cat "${ROCM_PATH:-/opt/rocm}/.info/version")"
  python3 -c 'import torch; print("PyTorch", torch.__version__)'
  # Fails, with the reason, unless the device can be used.
  build/bin/convolt run --device hip conv n=1 c=8 k=8 input=8x8 filter=3x3
}

# With this, uv takes the PyTorch that is built for the GPU that it finds.
UV_TORCH_BACKEND=auto make python || exit
export PATH=$PWD/.venv/bin:$PATH
{ describe_machine && tools/gpu.sh build/results build test layers; } 2>&1 | tee amd-report.txt
status=$?
echo "The report is in amd-report.txt."
exit $status

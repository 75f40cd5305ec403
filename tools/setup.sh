#!/usr/bin/env bash
# Installs what the Makefile's targets need on Debian or Ubuntu. Each step says what it installs, and does nothing if
# all of it is there.
#
#   system   Ninja and a few libraries, with apt-get (through sudo, unless run as root)
#   python   PyTorch and the test tools, into .venv
#   lint     the linters, into .venv
#   nvrtc    NVIDIA's run-time compiler, into .venv, if there is an NVIDIA GPU or a PyTorch but no CUDA toolkit
#   hiprtc   AMD's run-time compiler and a disassembler, into .venv/rocm, if there is micromamba but no ROCm
#   bundle   copies the less common libraries into deps/, for a machine with no network
set -euo pipefail
cd "$(dirname "$0")/.."

apt_install() {
  if ! command -v dpkg-query > /dev/null; then
    echo "setup: this is not Debian or Ubuntu, so please install your system's equivalents of: $*"
    return
  fi
  local missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2> /dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "setup: installing with apt-get: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

venv_install() {
  local done=.venv/installed-$(cksum <<< "$*" | cut -d ' ' -f 1)
  [[ -e $done ]] && return
  if [[ ! -x .venv/bin/uv ]]; then
    echo "setup: making .venv, and installing uv into it"
    apt_install python3-venv python3-dev
    python3 -m venv .venv
    .venv/bin/python -m pip install --quiet uv
  fi
  echo "setup: installing into .venv: $*"
  .venv/bin/uv pip install --quiet --python .venv/bin/python "$@"
  touch "$done"
}

step_system() {
  apt_install ninja-build libfmt-dev nlohmann-json3-dev libcli11-dev libxxhash-dev libboost-context-dev libhwy-dev \
    zlib1g-dev libgtest-dev libgmock-dev
}

step_python() {
  venv_install torch==2.11.0 torchvision==0.26.0 timm==1.1.0 numpy nanobind==3.1.0 scikit-build-core pytest expecttest
}

step_lint() { venv_install clang-format==23.1.8 clang-tidy==23.1.8 ruff==0.17.8 mypy==2.5.0; }

step_nvrtc() {
  if compgen -G "${CUDA_HOME:-/usr/local/cuda}/lib64/libnvrtc.so.1[23]" > /dev/null; then return; fi
  if command -v nvidia-smi > /dev/null; then
    case $(nvidia-smi || true) in
      *'CUDA Version: 12'*) venv_install 'nvidia-cuda-nvrtc-cu12==12.9.*' ;;
      *) venv_install 'nvidia-cuda-nvrtc==13.0.*' ;;
    esac
  fi
  for library in "$PWD"/.venv/lib/python*/site-packages/nvidia/*/lib/libnvrtc.so.1[23]; do
    if [[ -e $library ]]; then mkdir -p build/lib && ln -sf "$library" build/lib/; fi
  done
}

step_hiprtc() {
  if [[ -e .venv/rocm/bin/llvm-objdump || -e ${ROCM_PATH:-/opt/rocm}/lib/libhiprtc.so ]]; then return; fi
  if ! command -v micromamba > /dev/null; then
    echo "setup: there is neither ROCm nor micromamba, so the tests that compile for AMD's GPUs will be skipped"
    return
  fi
  echo "setup: installing into .venv/rocm, from conda-forge: hip-runtime-amd llvm-tools"
  micromamba create --quiet --yes --prefix "$PWD/.venv/rocm" --channel conda-forge hip-runtime-amd=6.3.3 llvm-tools=19
}

step_bundle() {
  echo "setup: copying CLI11, xxHash, Highway and Boost.Context into deps/"
  mkdir -p deps/include deps/lib
  printf '#include <%s>\n' CLI/CLI.hpp xxhash.h boost/context/{fiber,protected_fixedsize_stack}.hpp |
    c++ -std=c++23 -DXXH_INLINE_ALL -M -x c++ - | grep -oP '/usr/include/\K(CLI/|boost/|xxh)\S+' | sort -u |
    tar -C /usr/include -cf - -T - | tar -C deps/include -xf -
  cp -r /usr/include/hwy deps/include/
  cp "$(c++ -print-file-name=libboost_context.a)" deps/lib/
}

for step in "$@"; do "step_$step"; done

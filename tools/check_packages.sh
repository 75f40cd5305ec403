#!/usr/bin/env bash
# Installs the committed tree in each way that a user might, outside the checkout, and runs a convolution with each.
# It builds the library three times, so it is for releases rather than for every change.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/..")
commit=$(git -C "$repository" rev-parse HEAD)
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
unset PYTHONPATH
export CMAKE_GENERATOR=Ninja

echo "== pip, from git"
python3 -m venv venv
venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels "git+file://$repository@$commit"
venv/bin/pip install --quiet wheels/convolt-*.whl numpy
venv/bin/python -c 'import convolt, numpy; x = numpy.ones((1, 2, 3), "f"); assert convolt.conv(x, x).item() == 6'
venv/bin/convolt --version
venv/bin/convolt run conv n=1 c=8 k=8 input=8x8 filter=3x3 --device cpu

echo "== the same wheel with the latest PyTorch, whose adapter it compiles on first use"
venv/bin/pip install --quiet uv
venv/bin/uv pip install --quiet --python venv/bin/python torch
CONVOLT_CACHE_DIR=$PWD/cache venv/bin/python - << 'END'
import convolt.torch, torch
convolt.torch.enable(strict=True)
x = torch.ones(1, 2, 3)
assert torch.conv1d(x, x).item() == 6 and convolt.torch.stats()["served"] == 1
END

mkdir app
cat > app/CMakeLists.txt << 'END'
cmake_minimum_required(VERSION 4.4)
project(app CXX)
if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(convolt GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
  FetchContent_MakeAvailable(convolt)
else()
  find_package(convolt 0.1 REQUIRED)
endif()
add_executable(app app.cpp)
target_link_libraries(app PRIVATE convolt::convolt)
END
cat > app/app.cpp << 'END'
#include <convolt/convolt.hpp>

int main() {
  float x[] = {1, 2, 3};
  float y = 0;
  convolt::conv({.data = x, .sizes = {1, 1, 3}}, {.data = x, .sizes = {1, 1, 3}}, {.data = &y, .sizes = {1, 1, 1}});
  return y == 14 ? 0 : 1;
}
END
run_app() {
  cmake -S app -B "$1" --log-level=WARNING "${@:2}"
  cmake --build "$1" > /dev/null
  "$1/app"
}

echo "== cmake --install and find_package"
mkdir source && git -C "$repository" archive "$commit" | tar -x -C source
cmake -S source -B source/build --log-level=WARNING -DCONVOLT_TESTS=OFF
cmake --build source/build > /dev/null
cmake --install source/build --prefix prefix > /dev/null
rm -rf source
prefix/bin/convolt --version
run_app found -DCMAKE_PREFIX_PATH="$PWD/prefix"

echo "== FetchContent"
run_app fetched -DREPOSITORY="$repository" -DCOMMIT="$commit"
echo "every way of installing works"

cmake_minimum_required(VERSION 3.22)
project(convolt VERSION 0.1.0 LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  set(CMAKE_CXX_FLAGS_RELEASE -O2 CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(convolt SHARED ${sources})
add_library(convolt::convolt ALIAS convolt)
target_compile_features(convolt PUBLIC cxx_std_20)
target_include_directories(convolt PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# What the library, the CLI and the tests see beyond the public API.
add_library(convolt_internals INTERFACE)
target_include_directories(convolt_internals INTERFACE src)
target_link_libraries(convolt_internals INTERFACE fmt::fmt-header-only nlohmann_json::nlohmann_json)
target_link_libraries(convolt PRIVATE $<BUILD_INTERFACE:convolt_internals>)

include(src/runtime/runtime.cmake OPTIONAL)
include(src/cpu/cpu.cmake OPTIONAL)

foreach(part cli tests examples)
  if(PROJECT_IS_TOP_LEVEL AND EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    enable_testing()
    add_subdirectory(${part})
  endif()
endforeach()

option(CONVOLT_PYTHON "Build the Python package" OFF)
if(CONVOLT_PYTHON)
  add_subdirectory(python)
endif()

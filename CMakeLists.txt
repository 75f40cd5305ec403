cmake_minimum_required(VERSION 4.4)
project(convolt VERSION 0.1.0 LANGUAGES CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "convolt needs GCC 16 or later, but ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}")
endif()

option(CONVOLT_CLI "Build the convolt command" ${PROJECT_IS_TOP_LEVEL})
option(CONVOLT_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(CONVOLT_PYTHON "Build the Python package" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  set(CMAKE_CXX_FLAGS_RELEASE -O2 CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

include(cmake/dependencies.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(convolt SHARED ${sources})
add_library(convolt::convolt ALIAS convolt)
target_compile_features(convolt PUBLIC cxx_std_23)
target_include_directories(convolt PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# Planning calls small functions thousands of times, and a shared library's are inlined only if none may be replaced.
target_compile_options(convolt PRIVATE -fno-semantic-interposition)
# An NVRTC that lies beside the library is found with no setting.
set_target_properties(convolt PROPERTIES BUILD_RPATH $ORIGIN INSTALL_RPATH $ORIGIN)

# What the library, the CLI and the tests see beyond the public API.
add_library(convolt_internals INTERFACE)
target_include_directories(convolt_internals INTERFACE src)
target_link_libraries(convolt_internals INTERFACE ${convolt_fmt} nlohmann_json::nlohmann_json)
target_link_libraries(convolt PRIVATE $<BUILD_INTERFACE:convolt_internals>)

include(src/runtime/runtime.cmake)
include(src/select/models.cmake)
include(src/select/pack.cmake)
include(src/cpu/cpu.cmake)

if(CONVOLT_CLI)
  add_subdirectory(cli)
endif()
if(CONVOLT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
if(CONVOLT_PYTHON)
  add_subdirectory(python)
endif()

include(cmake/install.cmake)

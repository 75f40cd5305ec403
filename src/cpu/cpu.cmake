# The CPU's threads, and its vector kernels built once for each instruction set. Only Highway's headers are used.
find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(convolt PRIVATE OpenMP::OpenMP_CXX)

find_path(CONVOLT_HIGHWAY_INCLUDE hwy/highway.h REQUIRED)
target_include_directories(convolt SYSTEM PRIVATE ${CONVOLT_HIGHWAY_INCLUDE})

# Adds the kernels for some instruction sets to a target that has the baseline's. The linker keeps its first copy of an
# inline function. Archives follow the target's own objects, oldest instructions first, so that copy never needs more
# than its callers do.
function(add_cpu_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "INSTRUCTIONS;OPTIONS")
  set(kernels ${PROJECT_SOURCE_DIR}/src/cpu/vector/kernels.cpp)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    # Highway 1.0 inlines its NEON operations only into code that may use AES too. None is emitted.
    set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -march=armv8-a+crypto)
  endif()
  if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    return()
  endif()
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -mssse3)
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -maes -mpclmul)
  set(avx512 ${avx2} -mavx512f -mavx512vl -mavx512dq -mavx512bw)
  set(avx512_bf16 ${avx512} -mavx512bf16)
  foreach(instructions ${arg_INSTRUCTIONS})
    set(archive ${target}_${instructions})
    add_library(${archive} STATIC EXCLUDE_FROM_ALL ${kernels})
    set_target_properties(${archive} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_definitions(${archive} PRIVATE CONVOLT_INSTRUCTIONS=${instructions})
    target_compile_options(${archive} PRIVATE ${${instructions}} ${arg_OPTIONS})
    target_include_directories(${archive} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
    target_include_directories(${archive} SYSTEM PRIVATE ${CONVOLT_HIGHWAY_INCLUDE})
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:${archive}>)
  endforeach()
endfunction()

add_cpu_kernels(convolt INSTRUCTIONS avx2 avx512 avx512_bf16)

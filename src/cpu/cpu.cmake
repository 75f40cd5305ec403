# The CPU's threads, and its vector kernels built once for each instruction set. Only Highway's headers are used.
find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(convolt PRIVATE OpenMP::OpenMP_CXX)

find_path(CONVOLT_HIGHWAY_INCLUDE hwy/highway.h REQUIRED)
target_include_directories(convolt SYSTEM PRIVATE ${CONVOLT_HIGHWAY_INCLUDE})

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(kernels ${CMAKE_CURRENT_LIST_DIR}/vector/kernels.cpp)
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -mssse3)

  # The linker keeps its first copy of an inline function. Archives follow the library's own objects, oldest
  # instructions first, so that copy never needs more than its callers do.
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -maes -mpclmul)
  set(avx512 ${avx2} -mavx512f -mavx512vl -mavx512dq -mavx512bw)
  set(avx512_bf16 ${avx512} -mavx512bf16)
  foreach(instructions avx2 avx512 avx512_bf16)
    add_library(convolt_${instructions} STATIC ${kernels})
    set_target_properties(convolt_${instructions} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_definitions(convolt_${instructions} PRIVATE CONVOLT_INSTRUCTIONS=${instructions})
    target_compile_options(convolt_${instructions} PRIVATE ${${instructions}})
    target_include_directories(convolt_${instructions} PRIVATE include src)
    target_include_directories(convolt_${instructions} SYSTEM PRIVATE ${CONVOLT_HIGHWAY_INCLUDE})
    target_link_libraries(convolt PRIVATE $<BUILD_INTERFACE:convolt_${instructions}>)
  endforeach()
endif()

# `make sanitize`: the problems and the CPU device are compiled into this program again, with AddressSanitizer and
# UndefinedBehaviorSanitizer, and there take the place of the library's copies.
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
file(GLOB_RECURSE checked CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/problem/*.cpp ${PROJECT_SOURCE_DIR}/src/cpu/*.cpp)
file(GLOB their_tests CONFIGURE_DEPENDS problem/*_test.cpp cpu/*_test.cpp)

add_executable(test_sanitized EXCLUDE_FROM_ALL ${checked} ${their_tests})
target_compile_options(test_sanitized PRIVATE -O0 -g1 ${sanitizers})
target_link_options(test_sanitized PRIVATE ${sanitizers})
target_include_directories(test_sanitized SYSTEM PRIVATE ${CONVOLT_HIGHWAY_INCLUDE})
# Plain AVX-512 adds no line of source to these.
add_cpu_kernels(test_sanitized INSTRUCTIONS avx2 avx512_bf16 OPTIONS -O0 -g1 ${sanitizers})
target_link_libraries(test_sanitized PRIVATE test_helpers OpenMP::OpenMP_CXX)
# Or clang-tidy would read each file twice.
set_target_properties(test_sanitized PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
if(TARGET test_sanitized_avx2)
  set_target_properties(test_sanitized_avx2 test_sanitized_avx512_bf16 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

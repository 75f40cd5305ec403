find_package(GTest REQUIRED)

# One program for each folder, which mirrors a folder of src/.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM files REPLACE "/[^/]*$" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE .)
target_link_libraries(test_support INTERFACE convolt convolt_internals GTest::gmock GTest::gtest_main)
file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(test_helpers STATIC ${support})
target_link_libraries(test_helpers PUBLIC test_support)
target_compile_options(test_helpers PRIVATE -O0)

foreach(folder ${folders})
  string(REPLACE "/" "_" name ${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  add_executable(test_${name} ${sources})
  target_compile_options(test_${name} PRIVATE -O0)
  target_link_libraries(test_${name} PRIVATE test_helpers)
  add_test(NAME ${name} COMMAND test_${name})
endforeach()

include(runtime/extras.cmake)
include(cpu/sanitized.cmake)
target_compile_definitions(test_support INTERFACE CONVOLT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

set(compile_pair ${CMAKE_CXX_COMPILER} -std=c++23 -fsyntax-only -I${PROJECT_SOURCE_DIR}/include
  ${CMAKE_CURRENT_SOURCE_DIR}/select/invalid_pair.cpp)
add_test(NAME builder_takes_a_valid_pair COMMAND ${compile_pair} -DGROUP_CHANNELS=1)
add_test(NAME builder_names_the_broken_rule COMMAND ${compile_pair} -DGROUP_CHANNELS=4)
set_tests_properties(builder_names_the_broken_rule PROPERTIES
  PASS_REGULAR_EXPRESSION "each group must have one channel")

# Never built: this tells clang-tidy how to read the files that are compiled by other commands.
add_library(linted_only OBJECT EXCLUDE_FROM_ALL select/invalid_pair.cpp problem/fuzz_text.cpp)
target_compile_definitions(linted_only PRIVATE GROUP_CHANNELS=1)
target_link_libraries(linted_only PRIVATE test_support)

add_dependencies(test_cli convolt_cli)
target_link_libraries(test_cpu PRIVATE OpenMP::OpenMP_CXX)

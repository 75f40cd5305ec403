# What the runtime's tests need beyond one program for each folder.

# Linked in, it is the libamdhip64 that convolt finds already loaded.
add_library(stand_in_hip SHARED runtime/hip/stand_in.cpp)
set_target_properties(stand_in_hip PROPERTIES
  OUTPUT_NAME amdhip64 SOVERSION 6 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand_in)
target_compile_options(stand_in_hip PRIVATE -O0)
target_link_libraries(test_runtime_hip PRIVATE stand_in_hip)

# The files whose state threads share are compiled into this program again, with ThreadSanitizer, and there take the
# place of the library's copies.
include(CheckLinkerFlag)
check_linker_flag(CXX -fsanitize=thread has_thread_sanitizer)
if(has_thread_sanitizer)
  set(shared_state select/plan select/records runtime/device runtime/compiler runtime/simulator/simulator)
  list(TRANSFORM shared_state REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.cpp")
  target_sources(test_runtime_threads PRIVATE ${shared_state})
  target_compile_options(test_runtime_threads PRIVATE -fsanitize=thread)
  target_link_options(test_runtime_threads PRIVATE -fsanitize=thread)
  # Older sanitizers cannot start under the address randomisation of newer kernels.
  set_tests_properties(runtime_threads PROPERTIES SKIP_REGULAR_EXPRESSION "unexpected memory mapping")
endif()

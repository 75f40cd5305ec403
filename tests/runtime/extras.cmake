# What the runtime's tests need beyond one program for each folder.

# Linked in, it is the libamdhip64 that convolt finds already loaded.
add_library(stand_in_hip SHARED runtime/hip/stand_in.cpp)
set_target_properties(stand_in_hip PROPERTIES
  OUTPUT_NAME amdhip64 SOVERSION 6 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand_in)
target_compile_options(stand_in_hip PRIVATE -O0)
target_link_libraries(test_runtime_hip PRIVATE stand_in_hip)

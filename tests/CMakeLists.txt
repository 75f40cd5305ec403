find_package(GTest REQUIRED)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)

# One program for each folder, which mirrors a folder of src/.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM files REPLACE "/[^/]*$" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE .)
target_link_libraries(test_support INTERFACE convolt convolt_internals GTest::gmock GTest::gtest_main)
if(support)
  add_library(test_helpers STATIC ${support})
  target_link_libraries(test_helpers PUBLIC test_support)
endif()

foreach(folder ${folders})
  string(REPLACE "/" "_" name ${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  add_executable(test_${name} ${sources})
  target_compile_options(test_${name} PRIVATE -O0)
  target_link_libraries(test_${name} PRIVATE $<TARGET_NAME_IF_EXISTS:test_helpers> test_support)
  add_test(NAME ${name} COMMAND test_${name})
endforeach()

include(runtime/extras.cmake)

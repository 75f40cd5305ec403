# Each example checks its own result, so each is also a test.
file(GLOB examples CONFIGURE_DEPENDS *.cpp)
foreach(source ${examples})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE convolt::convolt)
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()

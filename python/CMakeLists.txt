# The Python package. A wheel takes it from the install rules; `cmake --build . --target python` lays it out in this
# folder of the build tree, ready for PYTHONPATH.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

function(ask_python variable statement)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "${statement}" OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

set(package ${CMAKE_CURRENT_BINARY_DIR}/convolt)

function(copy_into_package from)
  list(TRANSFORM ARGN PREPEND ${from}/)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${from} ${ARGN})
  foreach(file ${files})
    add_custom_command(OUTPUT ${package}/${file} DEPENDS ${from}/${file}
                       COMMAND ${CMAKE_COMMAND} -E copy ${from}/${file} ${package}/${file})
    target_sources(python PRIVATE ${package}/${file})
  endforeach()
endfunction()

add_custom_target(python ALL)
copy_into_package(${CMAKE_CURRENT_SOURCE_DIR}/convolt *.py *.pyi *.typed *pp)
copy_into_package(${PROJECT_SOURCE_DIR} include/*.hpp)
file(MAKE_DIRECTORY ${package})
foreach(folder bin lib)
  file(CREATE_LINK ../../${folder} ${package}/${folder} SYMBOLIC)
endforeach()

ask_python(nanobind_ROOT "import nanobind; print(nanobind.cmake_dir())")
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS core.cpp)
target_link_libraries(_core PRIVATE convolt)
target_compile_definitions(_core PRIVATE CONVOLT_VERSION="${PROJECT_VERSION}")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
add_dependencies(python _core)

# The adapter fits one release of PyTorch. For any other, convolt.torch compiles it on first use.
ask_python(torch_folder "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])")
ask_python(torch_release "import importlib.metadata as m; print(m.version('torch').partition('+')[0])")
if(torch_folder AND torch_release VERSION_GREATER_EQUAL 2.11)
  add_library(torch_adapter MODULE ${CMAKE_CURRENT_SOURCE_DIR}/convolt/torch/adapter/adapter.cpp)
  target_include_directories(torch_adapter SYSTEM PRIVATE ${torch_folder}/include)
  target_link_directories(torch_adapter PRIVATE ${torch_folder}/lib)
  target_link_libraries(torch_adapter PRIVATE convolt torch_cpu c10)
  set_target_properties(torch_adapter PROPERTIES
    PREFIX "" OUTPUT_NAME adapter-${torch_release} LIBRARY_OUTPUT_DIRECTORY ${package}/torch
    CXX_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/../lib)
  add_dependencies(python torch_adapter)
endif()

if(CONVOLT_TESTS)
  add_test(NAME python COMMAND Python::Interpreter -m pytest -q WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # The longest test starts first.
  set_tests_properties(python PROPERTIES ENVIRONMENT PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR} COST 1000)
endif()

if(SKBUILD)
  install(TARGETS _core DESTINATION .)
  if(TARGET torch_adapter)
    install(TARGETS torch_adapter DESTINATION torch)
  endif()
endif()

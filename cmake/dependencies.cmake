# Third-party code, which `tools/setup.sh system` installs. All but zlib and fmt is compiled in. A machine with no
# network takes what it lacks from deps/, which `tools/setup.sh bundle` fills.
list(APPEND CMAKE_SYSTEM_PREFIX_PATH ${PROJECT_SOURCE_DIR}/deps)

find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# Compiling fmt in costs seconds for each file, so only a wheel does: it may go where there is none.
set(convolt_fmt $<IF:$<BOOL:${SKBUILD}>,fmt::fmt-header-only,fmt::fmt>)

# These are found by their files, since deps/ holds nothing else.
function(convolt_import name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  add_library(convolt_${name} INTERFACE IMPORTED)
  target_include_directories(convolt_${name} INTERFACE ${${name}_INCLUDE_DIR})
  if(ARGN)
    find_library(${name}_LIBRARY NAMES ${ARGN} REQUIRED)
    target_link_libraries(convolt_${name} INTERFACE ${${name}_LIBRARY})
  endif()
endfunction()

convolt_import(xxhash xxhash.h)
convolt_import(boost_context boost/context/fiber.hpp libboost_context.a boost_context)
if(CONVOLT_CLI)
  convolt_import(cli11 CLI/CLI.hpp)
endif()

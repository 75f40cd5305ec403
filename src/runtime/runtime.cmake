# What the runtime adds to the library: the kernels' source, embedded, and what loads and simulates them.

file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.cuh)
list(APPEND device_sources ${PROJECT_SOURCE_DIR}/include/convolt/vocabulary.hpp)

# The assembler strings the files together as path, NUL, text, NUL; an empty path ends the list.
set(embedded "")
foreach(file ${device_sources})
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${file})
  string(REGEX MATCH "/(.*)" _ ${name})
  string(APPEND embedded ".asciz \"${CMAKE_MATCH_1}\"\n.incbin \"${file}\"\n.byte 0\n")
endforeach()
set(embedding ${PROJECT_BINARY_DIR}/embedded_sources.cpp)
file(CONFIGURE OUTPUT ${embedding} CONTENT [[
// ccache:disable, since it cannot see what the assembler includes.
asm(R"(.pushsection .rodata
.globl convolt_embedded_sources
.hidden convolt_embedded_sources
convolt_embedded_sources:
@embedded@.byte 0
.popsection)");
]] @ONLY)
set_source_files_properties(${embedding} PROPERTIES OBJECT_DEPENDS "${device_sources}" COMPILE_OPTIONS -fno-lto)
target_sources(convolt PRIVATE ${embedding})

target_link_libraries(convolt PRIVATE convolt_boost_context convolt_xxhash Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS})

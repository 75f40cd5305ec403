# The ranker's models, embedded as text.

file(GLOB models CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/models/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${models})
list(LENGTH models model_count)
set(literals "")
foreach(model ${models})
  file(READ ${model} text)
  string(APPEND literals "R\"(${text})\",")
endforeach()
file(CONFIGURE OUTPUT generated/shipped_models.hpp @ONLY
     CONTENT "constexpr std::array<const char*, @model_count@> shipped_models{@literals@};\n")
set_source_files_properties(src/select/ranker.cpp PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)

# The pack lies beside the library. It takes NVRTC and some ten minutes, so only releases and `--target pack` make it.

option(CONVOLT_PACK "Build and install the pack of precompiled kernels" OFF)
set(CONVOLT_PACK_TARGET sm_90 CACHE STRING "The GPU that the pack is for")
set(CONVOLT_PACK_KERNELS 900 CACHE STRING "The most kernels that the pack holds")
set(CONVOLT_PACK_PROBLEMS ${PROJECT_SOURCE_DIR}/bench/corpus/model_layers.txt
    CACHE STRING "Files of the problems that the pack is for")
if(CONVOLT_CLI)
  set(pack ${PROJECT_BINARY_DIR}/lib/convolt-${CONVOLT_PACK_TARGET}.pack)
  # A cache folder of its own keeps this machine's tuning records out of the choice.
  add_custom_command(OUTPUT ${pack} DEPENDS convolt convolt_cli ${CONVOLT_PACK_PROBLEMS} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E env --unset=CONVOLT_RANKER CONVOLT_CACHE_DIR=${PROJECT_BINARY_DIR}/pack_cache
            $<TARGET_FILE:convolt_cli> compile ${CONVOLT_PACK_PROBLEMS} --arch ${CONVOLT_PACK_TARGET}
            --dtype bf16,tf32 --layout nhwc,nchw --kernels ${CONVOLT_PACK_KERNELS} --pack ${pack})
  add_custom_target(pack DEPENDS ${pack})
  if(CONVOLT_PACK)
    include(GNUInstallDirs)
    set_target_properties(pack PROPERTIES EXCLUDE_FROM_ALL OFF)
    install(FILES ${pack} TYPE LIB)
  endif()
endif()

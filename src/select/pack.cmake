# The pack lies beside the library. It takes NVRTC and some ten minutes, so only releases and `--target pack` make it.

option(CONVOLT_PACK "Build and install the pack of precompiled kernels" OFF)
set(CONVOLT_PACK_TARGET sm_90 CACHE STRING "The GPU that the pack is for")
set(CONVOLT_PACK_KERNELS 1700 CACHE STRING "The most kernels that the pack holds")
file(GLOB workloads ${PROJECT_SOURCE_DIR}/bench/workloads/conv/*.txt)
set(CONVOLT_PACK_LAYERS ${PROJECT_SOURCE_DIR}/bench/corpus/model_layers.txt ${workloads}
    CACHE STRING "Files of the convolutions that the pack is for")

# Writes the problems of whole training steps, and then those that networks of the layers meet, with the commonest
# types and layouts first.
function(write_pack_problems file)
  set(steps ${PROJECT_SOURCE_DIR}/bench/corpus/step_problems.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${steps} ${CONVOLT_PACK_LAYERS})
  file(READ ${steps} problems)
  foreach(path IN LISTS CONVOLT_PACK_LAYERS)
    file(STRINGS ${path} lines REGEX "^conv ")
    list(APPEND layers ${lines})
  endforeach()
  list(TRANSFORM layers REPLACE "^conv n=([0-9]+) c=([0-9]+) .*input=([0-9x]+).*" "batchnorm shape=\\1x\\2x\\3"
       OUTPUT_VARIABLE norms)
  list(REMOVE_DUPLICATES norms)

  macro(add lines words)
    list(TRANSFORM ${lines} APPEND " ${words}\n" OUTPUT_VARIABLE added)
    string(APPEND problems ${added})
  endmacro()
  foreach(form "dtype=bf16 layout=nhwc" "dtype=tf32 layout=nchw" "dtype=bf16 layout=nchw" "dtype=f16 layout=nhwc")
    string(REPLACE tf32 f32 plain_form ${form})
    add(norms "${plain_form}")
    add(layers "${form} pass=fwd,bwd,wrw")
    add(layers "${form} pass=fwd terms=bias")
    add(layers "${form} pass=wrw dbias=1")
  endforeach()
  add(norms "dtype=f16 layout=nchw")
  foreach(activation relu "relu residual=1" clamp:0:6 silu)
    add(norms "dtype=bf16 pass=train,bwd activation=${activation}")
  endforeach()
  file(CONFIGURE OUTPUT ${file} CONTENT "${problems}")
endfunction()

if(CONVOLT_CLI)
  set(pack ${PROJECT_BINARY_DIR}/lib/convolt-${CONVOLT_PACK_TARGET}.pack)
  set(pack_problems ${PROJECT_BINARY_DIR}/generated/pack_problems.txt)
  write_pack_problems(${pack_problems})
  # This machine's tuning records, model and earlier pack are kept out of the choice.
  add_custom_command(OUTPUT ${pack} DEPENDS convolt convolt_cli ${pack_problems} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E env --unset=CONVOLT_RANKER CONVOLT_PACK=none
            CONVOLT_CACHE_DIR=${PROJECT_BINARY_DIR}/pack_cache $<TARGET_FILE:convolt_cli> compile ${pack_problems}
            --arch ${CONVOLT_PACK_TARGET} --kernels ${CONVOLT_PACK_KERNELS} --pack ${pack})
  add_custom_target(pack DEPENDS ${pack})
  if(CONVOLT_PACK)
    include(GNUInstallDirs)
    set_target_properties(pack PROPERTIES EXCLUDE_FROM_ALL OFF)
    install(FILES ${pack} TYPE LIB)
  endif()
endif()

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

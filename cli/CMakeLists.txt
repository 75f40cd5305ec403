file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(convolt_cli ${sources})
set_target_properties(convolt_cli PROPERTIES OUTPUT_NAME convolt)
target_compile_definitions(convolt_cli PRIVATE CONVOLT_VERSION="${PROJECT_VERSION}")
# None of the time goes here, and its two large header-only libraries compile three times as fast.
target_compile_options(convolt_cli PRIVATE -O0)
target_link_libraries(convolt_cli PRIVATE convolt convolt_internals convolt_cli11)
add_custom_command(TARGET convolt_cli POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink convolt $<TARGET_FILE_DIR:convolt_cli>/MIOpenDriver)

# What `cmake --install` and a wheel hold: the library, its headers, the command, and the files for `find_package`.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS convolt EXPORT convolt INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/convolt TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/convolt)
install(EXPORT convolt NAMESPACE convolt:: FILE convolt-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(convolt-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/convolt-config-version.cmake DESTINATION ${package_folder})

if(CONVOLT_CLI)
  file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(convolt_cli PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
  install(TARGETS convolt_cli)
endif()

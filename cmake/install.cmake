# The library, its headers, and the files that find_package(maskfuse) reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/maskfuse)
install(TARGETS maskfuse EXPORT maskfuse-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/maskfuse TYPE INCLUDE)
install(EXPORT maskfuse-targets NAMESPACE maskfuse:: DESTINATION ${package_dir})

configure_file(cmake/maskfuse-config.cmake.in maskfuse-config.cmake @ONLY)
write_basic_package_version_file(maskfuse-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/maskfuse-config.cmake ${PROJECT_BINARY_DIR}/maskfuse-config-version.cmake
  DESTINATION ${package_dir})

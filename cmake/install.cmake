# The C library, for find_package(loopcast) and for pkg-config, with the shipped weights.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/loopcast)

install(TARGETS loopcast EXPORT loopcast-targets
        ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT core)
install(DIRECTORY include/loopcast DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT core)
install(DIRECTORY python/loopcast/weights/ DESTINATION ${CMAKE_INSTALL_DATADIR}/loopcast
        COMPONENT core FILES_MATCHING PATTERN "*.safetensors")

install(EXPORT loopcast-targets NAMESPACE loopcast:: DESTINATION ${package_dir} COMPONENT core)
configure_package_config_file(cmake/loopcast-config.cmake.in loopcast-config.cmake
                              INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_DATADIR)
write_basic_package_version_file(loopcast-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/loopcast-config.cmake
              ${PROJECT_BINARY_DIR}/loopcast-config-version.cmake
        DESTINATION ${package_dir} COMPONENT core)

# Relative to its own place, so that it holds for any prefix.
file(RELATIVE_PATH up_to_prefix /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
configure_file(cmake/loopcast.pc.in loopcast.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/loopcast.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT core)

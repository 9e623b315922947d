# Installs the headers, the libraries, a CMake package and a pkg-config file.
# Each finds the others by a relative path, so the prefix can be moved.
include(CMakePackageConfigHelpers)

set(package_destination "${CMAKE_INSTALL_LIBDIR}/cmake/Roundel")
set(generated "${PROJECT_BINARY_DIR}/packaging")

install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/roundel" TYPE INCLUDE FILES_MATCHING PATTERN "*.h")
install(TARGETS roundel roundel_static EXPORT RoundelTargets)

configure_package_config_file("${CMAKE_CURRENT_LIST_DIR}/RoundelConfig.cmake.in"
    "${generated}/RoundelConfig.cmake" INSTALL_DESTINATION "${package_destination}"
    NO_SET_AND_CHECK_MACRO)
# The public interface only ever grows, so a later minor version serves for an earlier one.
write_basic_package_version_file("${generated}/RoundelConfigVersion.cmake"
    COMPATIBILITY SameMajorVersion)
install(EXPORT RoundelTargets NAMESPACE Roundel:: DESTINATION "${package_destination}")
install(FILES "${generated}/RoundelConfig.cmake" "${generated}/RoundelConfigVersion.cmake"
        DESTINATION "${package_destination}")

cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX
           BASE_DIRECTORY "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" OUTPUT_VARIABLE pc_to_prefix)
# Appending leaves a folder as it is if it was given as an absolute path.
cmake_path(APPEND pc_libdir "\${prefix}" "${CMAKE_INSTALL_LIBDIR}")
cmake_path(APPEND pc_includedir "\${prefix}" "${CMAKE_INSTALL_INCLUDEDIR}")
# Under Requires.private, even a user of the shared library would need their development files.
string(JOIN " " pc_dependencies
       ${ROUNDEL_LIBUV_LDFLAGS} ${ROUNDEL_CRYPTO_LDFLAGS} ${ROUNDEL_JANSSON_LDFLAGS})
configure_file("${CMAKE_CURRENT_LIST_DIR}/roundel.pc.in" "${generated}/roundel.pc" @ONLY)
install(FILES "${generated}/roundel.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

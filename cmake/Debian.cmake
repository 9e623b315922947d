# Has CPack make Debian packages. The modules go into their own, roundel-mpi and roundel-cuda, so
# that roundel itself depends on neither MPI nor NCCL.
set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_NAME roundel)
set(CPACK_PACKAGE_CONTACT "The Roundel developers")
set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/DebianFiles.cmake")
# Otherwise they would follow the umask.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# For packages that link to the library. CPack's own shlibs file comes with a warning a module.
set(CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_EXTRA "${PROJECT_BINARY_DIR}/packaging/shlibs")
file(WRITE "${CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_EXTRA}"
     "libroundel ${PROJECT_VERSION_MAJOR} roundel (>= ${PROJECT_VERSION})\n")

set(CPACK_DEBIAN_MAIN_PACKAGE_NAME roundel)
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS "roundel-mpi, roundel-cuda, openssh-client")
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The library, its headers, and the roundel program.")
set(CPACK_DEBIAN_MPI_DESCRIPTION "The module that lets Roundel use MPI.")
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The modules that let Roundel use CUDA and NCCL.")
# It is loaded at run time, and the cuda module works without it.
set(CPACK_DEBIAN_CUDA_PACKAGE_RECOMMENDS libnccl2)
foreach(component MPI CUDA)
    set(CPACK_DEBIAN_${component}_PACKAGE_DEPENDS "roundel (= ${PROJECT_VERSION})")
endforeach()

include(CPack)

# The transports that are loaded at run time. Each is built if what it needs is found.
# Looking for MPI or CUDA changes the cache, so a parent project has to ask for it.
set(wanted OFF)
if(PROJECT_IS_TOP_LEVEL)
    set(wanted AUTO)
endif()
foreach(name MPI CUDA)
    set(ROUNDEL_${name} ${wanted} CACHE STRING "Build the modules for ${name}: AUTO, ON or OFF")
endforeach()
set(ROUNDEL_MODULE_FOLDER "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/roundel")

# Makes FOLDER/NAME.so, from whatever the caller then adds to the target.
function(roundel_add_module target name folder)
    add_library(${target} MODULE)
    set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                          LIBRARY_OUTPUT_DIRECTORY "${folder}" INSTALL_RPATH_USE_LINK_PATH ON)
    target_link_libraries(${target} PRIVATE roundel_module_support)
endfunction()

# The component names the Debian package that takes it.
function(roundel_install_module target component)
    if(ROUNDEL_INSTALL)
        install(TARGETS ${target} DESTINATION "${CMAKE_INSTALL_LIBDIR}/roundel"
                COMPONENT ${component})
    endif()
endfunction()

function(roundel_report_missing name what)
    if(NOT ROUNDEL_${name} STREQUAL "AUTO")
        message(FATAL_ERROR "ROUNDEL_${name} is ${ROUNDEL_${name}}, but ${what} was not found")
    endif()
    message(STATUS "Roundel: skipping what needs ${what}, which was not found")
endfunction()

if(ROUNDEL_MPI)
    find_package(MPI 3.0 QUIET COMPONENTS C)
    if(NOT MPI_C_FOUND)
        roundel_report_missing(MPI "MPI 3")
    endif()
endif()
include(cmake/Cuda.cmake)

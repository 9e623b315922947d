# The transports that are loaded at run time. Each is built if what it needs is found.
foreach(name MPI CUDA)
    set(ROUNDEL_${name} AUTO CACHE STRING "Build the modules for ${name}: AUTO, ON or OFF")
endforeach()
set(ROUNDEL_MODULE_FOLDER "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/roundel")

# Makes FOLDER/NAME.so, from whatever the caller then adds to the target.
function(roundel_add_module target name folder)
    add_library(${target} MODULE)
    set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                          LIBRARY_OUTPUT_DIRECTORY "${folder}" INSTALL_RPATH_USE_LINK_PATH ON)
    target_link_libraries(${target} PRIVATE roundel_module_support)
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

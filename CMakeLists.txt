cmake_minimum_required(VERSION 3.21)

include(cmake/Version.cmake)
project(Roundel VERSION ${ROUNDEL_VERSION} LANGUAGES C
        DESCRIPTION "Collective communication for data-parallel training")

option(ROUNDEL_BUILD_CLI "Build the roundel program" ON)
option(ROUNDEL_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(ROUNDEL_BUILD_PYTHON "Build the binaries of the Python package" OFF)
option(ROUNDEL_BUILD_TESTS "Build the tests" OFF)
option(ROUNDEL_BUILD_BENCHMARKS "Build the comparisons with MPI and NCCL" OFF)

include(GNUInstallDirs)
include(cmake/Compiler.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBUV REQUIRED IMPORTED_TARGET libuv>=1.40)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.11)

# Each layer sees only the headers of the targets that it links, so dependencies run one way.
add_library(roundel_headers INTERFACE)
target_include_directories(roundel_headers INTERFACE include)

include(cmake/Modules.cmake)

add_subdirectory(support)
add_subdirectory(transports)
add_subdirectory(core)
include(cmake/Library.cmake)
include(cmake/Install.cmake)

if(ROUNDEL_BUILD_CLI)
    add_subdirectory(cli)
endif()
if(ROUNDEL_BUILD_PYTHON)
    enable_language(CXX)
    add_subdirectory(plugins)
endif()
if(ROUNDEL_BUILD_EXAMPLES)
    add_subdirectory(examples)
    if(ROUNDEL_HAS_CUDA)
        add_subdirectory(examples/cuda_trainer)
    endif()
endif()
if(ROUNDEL_BUILD_BENCHMARKS)
    add_subdirectory(benchmarks)
endif()
if(ROUNDEL_BUILD_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()

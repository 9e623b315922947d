# The cuda and nccl modules load NVIDIA's libraries at run time, and build without them. The nccl
# module's kernel needs a compiler that writes PTX, and this sets ROUNDEL_PTX_COMMAND if there is one.
#
# The example, the comparison with NCCL and the tests are CUDA programs themselves. For those it sets
# ROUNDEL_HAS_CUDA and ROUNDEL_HAS_NCCL.
set(ROUNDEL_PTX_COMMAND "")
set(ROUNDEL_HAS_CUDA OFF)
set(ROUNDEL_HAS_NCCL OFF)
if(NOT ROUNDEL_CUDA)
    return()
endif()

find_package(CUDAToolkit 12 QUIET)
find_program(ROUNDEL_CLANG clang DOC "Compiles the nccl module's kernel")

# Any driver can load Clang's PTX. That of nvcc needs a driver as new as the toolkit.
if(ROUNDEL_CLANG)
    execute_process(COMMAND "${ROUNDEL_CLANG}" --print-targets OUTPUT_VARIABLE targets ERROR_QUIET)
endif()
if(ROUNDEL_CLANG AND targets MATCHES "nvptx64")
    set(ROUNDEL_PTX_COMMAND "${ROUNDEL_CLANG}" -x cuda --cuda-device-only --cuda-gpu-arch=sm_60
        -nocudainc -nocudalib "--cuda-path=${PROJECT_BINARY_DIR}" -ffreestanding -ffp-contract=off
        -Wall -Wextra -O3 -S)
elseif(CUDAToolkit_NVCC_EXECUTABLE)
    set(ROUNDEL_PTX_COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" --ptx --fmad=false -O3)
else()
    roundel_report_missing(CUDA "Clang or nvcc, for the nccl module")
endif()

# NVTX is all in its headers.
find_path(NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})

if(NOT (ROUNDEL_BUILD_EXAMPLES OR ROUNDEL_BUILD_BENCHMARKS OR ROUNDEL_BUILD_TESTS))
    return()
endif()
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
    message(STATUS "Roundel: skipping the programs that need the CUDA toolkit, which was not found")
    return()
endif()
set(ROUNDEL_HAS_CUDA ON)
add_library(roundel_cuda_headers INTERFACE)
target_include_directories(roundel_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})

if(ROUNDEL_BUILD_EXAMPLES)
    if(NOT CMAKE_CUDA_COMPILER)
        set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
    endif()
    # The driver compiles this portable code for any newer device. A language is enabled only once,
    # so without the cache a parent project would be left with no default.
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
        set(CMAKE_CUDA_ARCHITECTURES 75 80-real 90-real CACHE STRING "CUDA architectures")
    endif()
    set(CMAKE_CUDA_STANDARD 17)
    enable_language(CUDA)
endif()

# Python's nvidia-nccl packages, which PyTorch brings, have only the versioned name.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS}
          PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
             HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
    message(STATUS "Roundel: skipping the programs that call NCCL, which was not found; set NCCL_ROOT")
    return()
endif()

set(ROUNDEL_HAS_NCCL ON)
# A parent project may have its own.
if(NOT TARGET NCCL::nccl)
    add_library(NCCL::nccl SHARED IMPORTED)
    set_target_properties(NCCL::nccl PROPERTIES IMPORTED_LOCATION "${NCCL_LIBRARY}"
                          INTERFACE_INCLUDE_DIRECTORIES "${NCCL_INCLUDE_DIR}")
endif()
target_include_directories(roundel_cuda_headers SYSTEM BEFORE INTERFACE "${NCCL_INCLUDE_DIR}")

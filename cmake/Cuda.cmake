# Finds CUDA and NCCL, and sets ROUNDEL_HAS_CUDA and ROUNDEL_HAS_NCCL.
set(ROUNDEL_HAS_CUDA OFF)
set(ROUNDEL_HAS_NCCL OFF)
if(NOT ROUNDEL_CUDA)
    return()
endif()

# The kernel takes more than 4 KiB of arguments, which came with 12.1.
find_package(CUDAToolkit 12.1 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
    roundel_report_missing(CUDA "CUDA 12.1 or later")
    return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
endif()
# The driver compiles the last one's portable code for any newer device.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
    if(CUDAToolkit_VERSION VERSION_LESS 13)
        list(PREPEND CMAKE_CUDA_ARCHITECTURES 70-real)
    endif()
    # A language is enabled only once, so a parent project would be left with no default.
    set(CMAKE_CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}" CACHE STRING "CUDA architectures")
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
set(ROUNDEL_HAS_CUDA ON)

add_library(roundel_cuda_headers INTERFACE)
target_include_directories(roundel_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})

# Python's nvidia-nccl packages, which PyTorch brings, have only the versioned name.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS}
          PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
             HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
    message(STATUS "Roundel: skipping the nccl module, as NCCL was not found; set NCCL_ROOT")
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

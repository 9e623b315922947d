add_library(roundel_transports OBJECT
    shm/cache_bypass.c shm/connect.c shm/doorbell.c shm/peers.c shm/shared_file.c shm/shm.c
    shm/swap_buffers.c
    tcp/channels.c tcp/circuit.c tcp/connection.c tcp/poller.c tcp/tcp.c)
target_link_libraries(roundel_transports PUBLIC roundel_net PkgConfig::ROUNDEL_LIBUV)

function(roundel_add_installed_module name component)
    roundel_add_module(roundel_${name} ${name} "${ROUNDEL_MODULE_FOLDER}")
    target_link_libraries(roundel_${name} PRIVATE ${ARGN})
    roundel_install_module(roundel_${name} ${component})
    if(NOT ROUNDEL_SANITIZE)
        target_link_options(roundel_${name} PRIVATE LINKER:--no-undefined)
    endif()
endfunction()

if(ROUNDEL_MPI AND MPI_C_FOUND)
    add_library(roundel_mpi_sources INTERFACE)
    target_sources(roundel_mpi_sources INTERFACE
        mpi/alltoall.c mpi/bootstrap.c mpi/communicators.c mpi/library.c mpi/mpi.c mpi/operators.c
        mpi/reduce_broadcast.c mpi/rows.c mpi/scatter_gather.c mpi/scratch.c mpi/streams.c)
    roundel_add_installed_module(mpi mpi roundel_mpi_sources MPI::MPI_C)
endif()

if(ROUNDEL_CUDA)
    add_library(roundel_cuda_objects OBJECT cuda/copies.c cuda/device.c cuda/fences.c cuda/link.c
                                            cuda/nvtx.c)
    target_include_directories(roundel_cuda_objects PUBLIC .)
    target_link_libraries(roundel_cuda_objects PUBLIC roundel_module_support)
    if(NVTX_INCLUDE_DIR)
        target_include_directories(roundel_cuda_objects SYSTEM PRIVATE "${NVTX_INCLUDE_DIR}")
        target_compile_definitions(roundel_cuda_objects PRIVATE HAS_NVTX)
    endif()
    roundel_add_installed_module(cuda cuda roundel_cuda_objects)
    target_sources(roundel_cuda PRIVATE cuda/cuda.c)
endif()

if(ROUNDEL_PTX_COMMAND)
    set(embed "${PROJECT_SOURCE_DIR}/cmake/EmbedText.cmake")
    add_custom_command(OUTPUT kernel.ptx kernel_ptx.c
        COMMAND ${ROUNDEL_PTX_COMMAND} "-I${PROJECT_SOURCE_DIR}/support"
                "${CMAKE_CURRENT_SOURCE_DIR}/nccl/kernel.cu" -o kernel.ptx
        COMMAND "${CMAKE_COMMAND}" -DINPUT=kernel.ptx -DOUTPUT=kernel_ptx.c -DNAME=kernel_ptx -P "${embed}"
        DEPENDS nccl/kernel.cu nccl/moves.h ../support/half.h "${embed}" VERBATIM)
    add_library(roundel_nccl_objects OBJECT
        nccl/communicators.c nccl/in_flight.c nccl/library.c nccl/nccl.c nccl/packer.c nccl/plan.c
        nccl/teams.c nccl/watchdog.c nccl/wire_format.c nccl/workspace.c kernel_ptx.c)
    target_link_libraries(roundel_nccl_objects PUBLIC roundel_cuda_objects)
    roundel_add_installed_module(nccl cuda roundel_cuda_objects roundel_nccl_objects)
    target_sources(roundel_nccl PRIVATE nccl/launch.c)
endif()

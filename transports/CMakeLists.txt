add_library(roundel_transports OBJECT
    shm/cache_bypass.c shm/connect.c shm/doorbell.c shm/peers.c shm/shared_file.c shm/shm.c
    shm/swap_buffers.c
    tcp/channels.c tcp/connection.c tcp/poller.c tcp/tcp.c)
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

# The C parts are apart from the kernel and the libraries, so that tests can link them to others.
function(roundel_add_device_objects target)
    add_library(${target} OBJECT ${ARGN})
    target_include_directories(${target} PUBLIC .)
    target_link_libraries(${target} PUBLIC roundel_module_support roundel_cuda_headers)
endfunction()

if(ROUNDEL_HAS_CUDA)
    roundel_add_device_objects(roundel_cuda_objects
        cuda/copies.c cuda/device.c cuda/fences.c cuda/link.c cuda/nvtx.c)
    roundel_add_device_objects(roundel_cuda_entry cuda/cuda.c)
    roundel_add_installed_module(cuda cuda roundel_cuda_objects roundel_cuda_entry
                                 CUDA::cudart_static)
endif()
if(ROUNDEL_HAS_NCCL)
    roundel_add_device_objects(roundel_nccl_objects
        nccl/communicators.c nccl/in_flight.c nccl/launch.c nccl/nccl.c nccl/plan.c nccl/teams.c
        nccl/watchdog.c nccl/wire_format.c)
    roundel_add_installed_module(nccl cuda roundel_cuda_objects roundel_nccl_objects NCCL::nccl)
    target_sources(roundel_nccl PRIVATE cuda/kernel.cu)
endif()

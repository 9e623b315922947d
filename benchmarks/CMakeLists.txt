add_library(comparison_rank OBJECT comparison/rank.c)
target_compile_definitions(comparison_rank PUBLIC _GNU_SOURCE)

add_executable(roundel_rank comparison/roundel_rank.c)
target_link_libraries(roundel_rank PRIVATE comparison_rank Roundel::roundel)

add_executable(floor_rank comparison/floor_rank.c)
target_link_libraries(floor_rank PRIVATE comparison_rank)
target_compile_options(floor_rank PRIVATE -O3 -march=native)

add_executable(ring_shift ring_shift.c)
target_compile_definitions(ring_shift PRIVATE _GNU_SOURCE)
target_link_libraries(ring_shift PRIVATE Roundel::roundel)

add_executable(cipher cipher.c ../net/record.c)
target_include_directories(cipher PRIVATE ../net)
target_link_libraries(cipher PRIVATE roundel_support PkgConfig::ROUNDEL_CRYPTO)

add_executable(long_link long_link.c)
target_compile_definitions(long_link PRIVATE _GNU_SOURCE)
target_link_libraries(long_link PRIVATE m)

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
    add_executable(mpi_rank comparison/mpi_rank.c)
    target_link_libraries(mpi_rank PRIVATE comparison_rank MPI::MPI_C)

    add_executable(through_mpi through_mpi.c turns.c)
    target_link_libraries(through_mpi PRIVATE Roundel::roundel MPI::MPI_C)
else()
    message(STATUS "Roundel: skipping the comparisons with MPI, which was not found")
endif()

if(ROUNDEL_HAS_NCCL)
    add_executable(beside_nccl beside_nccl.c turns.c)
    target_link_libraries(beside_nccl PRIVATE Roundel::roundel NCCL::nccl CUDA::cudart)
endif()

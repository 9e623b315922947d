find_package(MPI REQUIRED COMPONENTS C)

add_executable(beside_open_mpi beside_open_mpi.c)
target_link_libraries(beside_open_mpi PRIVATE Roundel::roundel MPI::MPI_C)

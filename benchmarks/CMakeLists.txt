find_package(MPI REQUIRED COMPONENTS C)

foreach(name beside_open_mpi through_mpi)
    add_executable(${name} ${name}.c turns.c)
    target_link_libraries(${name} PRIVATE Roundel::roundel MPI::MPI_C)
endforeach()

add_executable(mpi_scenario ../scenarios/main.c huge.c native.c owner.c)
target_include_directories(mpi_scenario PRIVATE ../scenarios)
target_link_libraries(mpi_scenario PRIVATE test_trials Roundel::roundel MPI::MPI_C)

# With this limit, the conformance suite's tensors take several calls each. It is no power of two,
# so that the cuts fall inside rows.
roundel_add_module(mpi_small_calls mpi "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/small_calls")
target_link_libraries(mpi_small_calls PRIVATE roundel_mpi_sources MPI::MPI_C)
target_compile_definitions(mpi_small_calls PRIVATE CALL_BYTES=3000)

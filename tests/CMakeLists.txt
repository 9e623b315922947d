pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(test_reference STATIC support/reference.c)
target_include_directories(test_reference PUBLIC support)
target_link_libraries(test_reference PUBLIC roundel_headers m)

add_library(test_trials STATIC support/adasum.c support/expect.c support/job.c support/outcome.c
                               support/sparse.c support/trial.c)
target_link_libraries(test_trials PUBLIC test_reference)

# The library with its insides showing.
add_library(roundel_internals STATIC ${ROUNDEL_OBJECTS})
target_include_directories(roundel_internals PUBLIC ../core ../support)
target_link_libraries(roundel_internals PUBLIC roundel_headers ${ROUNDEL_DEPENDENCIES})

file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE roundel_internals test_reference PkgConfig::CMOCKA)
    add_test(NAME ${name} COMMAND ${name})
endforeach()

# The integration tests run these.
add_executable(check_kernels unit/kernels.c)
target_link_libraries(check_kernels PRIVATE roundel_internals test_reference)

add_executable(conformance conformance/cases.c conformance/casting.c conformance/conformance.c
                           conformance/rounds.c)
target_link_libraries(conformance PRIVATE test_trials Roundel::roundel)

file(GLOB scenarios CONFIGURE_DEPENDS scenarios/*.c)
add_executable(scenario ${scenarios})
target_link_libraries(scenario PRIVATE test_trials Roundel::roundel Threads::Threads)

add_subdirectory(sim)

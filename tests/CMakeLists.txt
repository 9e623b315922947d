pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(test_reference STATIC support/reference.c)
target_include_directories(test_reference PUBLIC support)
target_link_libraries(test_reference PUBLIC roundel_headers m)

add_library(test_trials STATIC support/adasum.c support/checks.c support/expect.c support/job.c
                               support/outcome.c support/sparse.c support/trial.c)
target_link_libraries(test_trials PUBLIC test_reference)

# The library with its insides showing.
add_library(roundel_internals STATIC ${ROUNDEL_OBJECTS})
target_include_directories(roundel_internals PUBLIC ../core ../net ../support)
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

add_library(test_conformance OBJECT conformance/cases.c conformance/conformance.c
                                    conformance/suite.c)
target_link_libraries(test_conformance PUBLIC test_trials Roundel::roundel)
add_executable(conformance)
target_link_libraries(conformance PRIVATE test_conformance)

file(GLOB scenarios CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} scenarios/*.c)
list(FILTER scenarios EXCLUDE REGEX "^scenarios/device")
add_executable(scenario ${scenarios})
target_link_libraries(scenario PRIVATE test_trials Roundel::roundel Threads::Threads)

# PREFIX_conformance and PREFIX_scenario, which keep their tensors on a device of that runtime.
function(add_device_programs prefix runtime)
    add_executable(${prefix}_conformance support/device.c)
    target_link_libraries(${prefix}_conformance PRIVATE test_conformance ${runtime})
    add_executable(${prefix}_scenario support/device.c scenarios/device.c scenarios/device_streams.c
                                      scenarios/device_values.c scenarios/main.c ${ARGN})
    target_link_libraries(${prefix}_scenario PRIVATE test_trials Roundel::roundel Threads::Threads
                                                     ${runtime})
endfunction()

if(ROUNDEL_HAS_NCCL)
    add_subdirectory(doubles)
    add_device_programs(double cuda_double scenarios/device_double.c scenarios/device_resources.c)
    add_dependencies(double_conformance double_modules)
    add_dependencies(double_scenario double_modules)
    add_device_programs(device CUDA::cudart)
endif()

if(TARGET roundel_mpi)
    add_subdirectory(mpi)
endif()

add_subdirectory(faults)
add_subdirectory(fuzz)
add_subdirectory(sim)

if(ROUNDEL_COVERAGE)
    include(coverage.cmake)
endif()

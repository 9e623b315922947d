# Builds as part of Roundel, or on its own against an installed copy.
cmake_minimum_required(VERSION 3.21)
project(RoundelExamples LANGUAGES C)

if(PROJECT_IS_TOP_LEVEL)
    find_package(Roundel REQUIRED)
    find_package(MPI QUIET COMPONENTS C)
    set(CMAKE_C_STANDARD 11)
    if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
        set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
    endif()
    # Keeps the trainer's executable apart from its source folder, which has the same name.
    set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
endif()

add_executable(hello hello.c)
target_link_libraries(hello PRIVATE Roundel::roundel)

add_executable(elastic_trainer elastic_trainer.c)
target_link_libraries(elastic_trainer PRIVATE Roundel::roundel m)

if(MPI_C_FOUND)
    add_executable(mpi_trainer mpi_trainer.c)
    target_link_libraries(mpi_trainer PRIVATE Roundel::roundel MPI::MPI_C)
endif()

add_subdirectory(transport)

find_package(ZLIB)
if(ZLIB_FOUND)
    add_executable(fashion_mnist
        fashion_mnist/dataset.c
        fashion_mnist/main.c
        fashion_mnist/network.c
        fashion_mnist/options.c
        fashion_mnist/parallel.c
        fashion_mnist/train.c)
    target_link_libraries(fashion_mnist PRIVATE Roundel::roundel ZLIB::ZLIB m)
else()
    message(WARNING "Leaving out the fashion_mnist example, which needs zlib (zlib1g-dev)")
endif()

# Builds on its own against an installed Roundel, or along with the other examples.
cmake_minimum_required(VERSION 3.21)
project(UnixTransport LANGUAGES C)

if(PROJECT_IS_TOP_LEVEL)
    find_package(Roundel REQUIRED)
endif()

add_library(unix_transport MODULE unix.c)
set_target_properties(unix_transport PROPERTIES PREFIX "" OUTPUT_NAME unix C_STANDARD 11
                                                C_VISIBILITY_PRESET hidden)
target_compile_definitions(unix_transport PRIVATE _GNU_SOURCE)

# A module calls nothing in the library, so it takes only the headers.
target_include_directories(unix_transport PRIVATE
                           $<TARGET_PROPERTY:Roundel::roundel,INTERFACE_INCLUDE_DIRECTORIES>)

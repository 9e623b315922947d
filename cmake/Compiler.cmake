# Settings shared by everything that this project compiles.
option(ROUNDEL_WERROR "Treat warnings as errors" OFF)
set(ROUNDEL_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

add_compile_definitions(_GNU_SOURCE)
set(c_options -Wall -Wextra -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla)
# A variable may take the name of its type, which GCC's plain -Wshadow objects to.
list(APPEND c_options $<IF:$<C_COMPILER_ID:GNU>,-Wshadow=local,-Wshadow>)
# A fused multiply-add rounds once where the other instruction sets round twice.
list(APPEND c_options -ffp-contract=off)
# GCC copies and clears a request with string instructions, which take long to start.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    add_compile_options($<$<COMPILE_LANGUAGE:C>:-mstringop-strategy=libcall>)
endif()
# The static library is made by editing machine code, which link-time optimisation puts off.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
if(CMAKE_C_FLAGS MATCHES "-flto")
    list(APPEND c_options -fno-lto)
endif()

if(ROUNDEL_WERROR)
    list(APPEND c_options -Werror)
    add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()
if(ROUNDEL_SANITIZE)
    list(APPEND c_options -fsanitize=${ROUNDEL_SANITIZE} -fno-sanitize-recover=all
                          -fno-omit-frame-pointer)
    # The only fence orders memory between processes, which ThreadSanitizer does not look at.
    list(APPEND c_options $<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
    add_link_options(-fsanitize=${ROUNDEL_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_options}>")

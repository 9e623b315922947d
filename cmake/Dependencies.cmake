# Finds what the build cannot do without, and names all that is missing in one error.
set(missing_packages "")
set(missing_names "")

macro(roundel_lack name package)
    list(APPEND missing_names "${name}")
    list(APPEND missing_packages ${package})
endmacro()

# Makes the target PkgConfig::ROUNDEL_<PREFIX>. The cache is shared with any parent project.
macro(roundel_find_library prefix module package)
    pkg_check_modules(ROUNDEL_${prefix} QUIET IMPORTED_TARGET "${module}")
    if(NOT ROUNDEL_${prefix}_FOUND)
        roundel_lack("${module}" ${package})
    endif()
endmacro()

find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
    roundel_find_library(LIBUV libuv>=1.40 libuv1-dev)
    roundel_find_library(CRYPTO libcrypto>=1.1.1 libssl-dev)
    roundel_find_library(JANSSON jansson>=2.11 libjansson-dev)
    roundel_find_library(ZLIB zlib zlib1g-dev)
else()
    roundel_lack("pkg-config (to find libuv, OpenSSL, Jansson and zlib)"
                 "pkg-config;libuv1-dev;libssl-dev;libjansson-dev;zlib1g-dev")
endif()

if(ROUNDEL_BUILD_PYTHON)
    find_package(Python 3.9 QUIET COMPONENTS Interpreter Development.Module)
    if(NOT Python_FOUND)
        roundel_lack("Python>=3.9 with its headers" python3-dev)
    endif()
endif()
if(ROUNDEL_BUILD_PYTHON AND NOT CMAKE_CXX_COMPILER)
    include(CheckLanguage)
    check_language(CXX)
    if(NOT CMAKE_CXX_COMPILER)
        roundel_lack("a C++ compiler" g++)
    endif()
    # Its answer keeps only the first word of CXX, and a failure would outlive its remedy.
    unset(CMAKE_CXX_COMPILER)
    unset(CMAKE_CXX_COMPILER CACHE)
endif()

if(missing_names)
    list(JOIN missing_names ", " missing_names)
    list(JOIN missing_packages " " missing_packages)
    # CMake does not wrap a line that starts with a space.
    message(FATAL_ERROR " Roundel cannot be built without: ${missing_names}\n"
                        " On Debian or Ubuntu: apt-get install ${missing_packages}")
endif()

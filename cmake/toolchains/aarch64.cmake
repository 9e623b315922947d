# Cross-compiles with Debian's gcc-aarch64-linux-gnu, and runs the tests under qemu-user.
# AARCH64_SYSROOT names a folder in which the arm64 packages of the libraries are unpacked.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)

# The C library comes with the compiler, so that folder is searched but is not CMAKE_SYSROOT.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES AARCH64_SYSROOT)
set(CMAKE_FIND_ROOT_PATH "${AARCH64_SYSROOT}" /usr/aarch64-linux-gnu)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind LIBRARY INCLUDE PACKAGE)
    set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()

# Debian keeps OpenSSL's configuration headers apart, where only a native compiler looks.
set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES "${AARCH64_SYSROOT}/usr/include/aarch64-linux-gnu")

set(ENV{PKG_CONFIG_SYSROOT_DIR} "${AARCH64_SYSROOT}")
set(ENV{PKG_CONFIG_LIBDIR} "${AARCH64_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig")
unset(ENV{PKG_CONFIG_PATH})

file(GLOB sources CONFIGURE_DEPENDS */*.c)
list(FILTER sources EXCLUDE REGEX "kernels/vector\\.c$")

add_library(roundel_core OBJECT ${sources})
target_include_directories(roundel_core PUBLIC .)
target_link_libraries(roundel_core PUBLIC roundel_net PkgConfig::ROUNDEL_JANSSON Threads::Threads)
target_compile_definitions(roundel_core PRIVATE
    INSTALLED_MODULES="${CMAKE_INSTALL_FULL_LIBDIR}/roundel")
target_compile_options(roundel_core PRIVATE -fopenmp-simd)
set(ROUNDEL_CORE_OBJECTS $<TARGET_OBJECTS:roundel_core>)

# Only these objects use newer instructions, and only once the processor has been asked.
macro(roundel_add_kernel_set name)
    add_library(roundel_kernels_${name} OBJECT kernels/vector.c)
    target_include_directories(roundel_kernels_${name} PRIVATE .)
    target_link_libraries(roundel_kernels_${name} PRIVATE roundel_support)
    target_compile_definitions(roundel_kernels_${name} PRIVATE KERNEL_SET=${name}_kernels)
    # Without traps, the compiler may compute both sides of a choice, which vectorising needs.
    target_compile_options(roundel_kernels_${name} PRIVATE -fopenmp-simd -fno-trapping-math ${ARGN})
    list(APPEND ROUNDEL_CORE_OBJECTS $<TARGET_OBJECTS:roundel_kernels_${name}>)
endmacro()

roundel_add_kernel_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    roundel_add_kernel_set(avx2 -mavx2 -mf16c)
    roundel_add_kernel_set(avx512 -mavx512bw -mavx512dq -mavx512vl -mf16c -mprefer-vector-width=512)
endif()
set(ROUNDEL_CORE_OBJECTS ${ROUNDEL_CORE_OBJECTS} PARENT_SCOPE)

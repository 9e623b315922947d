# The Python package's three binaries. Each sees only the public headers, and no framework.
add_library(roundel_python MODULE
    python/extension/channel.c python/extension/dlpack.c python/extension/errors.c
    python/extension/group.c python/extension/handle.c python/extension/in_place.c
    python/extension/module.c python/extension/profiling.c
    python/extension/runtime.c python/extension/submission.c python/extension/tables.c)
set_target_properties(roundel_python PROPERTIES OUTPUT_NAME _core SUFFIX .abi3.so)
target_compile_definitions(roundel_python PRIVATE Py_LIMITED_API=0x03090000)
target_link_libraries(roundel_python PRIVATE Python::Module)

add_library(roundel_xla OBJECT
    xla/drift.c xla/escape.c xla/host.c xla/on_cpu.c xla/on_gpu.c xla/work.c)
target_include_directories(roundel_xla PUBLIC xla)
target_link_libraries(roundel_xla PUBLIC roundel_module_support)

add_library(roundel_jax MODULE jax/handlers.c)
set_target_properties(roundel_jax PROPERTIES OUTPUT_NAME _jax_handlers)
target_link_libraries(roundel_jax PRIVATE roundel_xla)

add_library(roundel_tensorflow MODULE
    tensorflow/call.c tensorflow/drift_kernels.c tensorflow/glue.cc tensorflow/gpu.c
    tensorflow/heap.c tensorflow/kernel.c tensorflow/ops.c tensorflow/output_pool.c
    tensorflow/place.c tensorflow/shapes.c tensorflow/submit.c tensorflow/tables.c tensorflow/tf.c
    tensorflow/xla.c)
set_target_properties(roundel_tensorflow PROPERTIES OUTPUT_NAME _tensorflow_ops CXX_STANDARD 17
                                                    CXX_VISIBILITY_PRESET hidden)
target_compile_options(roundel_tensorflow PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra>)
target_compile_definitions(roundel_tensorflow PRIVATE
                           BUILT_WITH_CUDA_MODULE=$<TARGET_EXISTS:roundel_cuda>)
target_link_libraries(roundel_tensorflow PRIVATE roundel_xla)

# With PYTHONPATH=BUILD/python, the package runs from the build and the sources as they are.
set(package "${PROJECT_BINARY_DIR}/python/roundel")
file(MAKE_DIRECTORY "${package}")
file(GLOB entries CONFIGURE_DEPENDS python/roundel/*)
foreach(entry ${entries} "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
    cmake_path(GET entry FILENAME name)
    if(NOT name STREQUAL "__pycache__")
        file(CREATE_LINK "${entry}" "${package}/${name}" SYMBOLIC)
    endif()
endforeach()

# PyTorch finds the backend through this, which pyproject.toml says for an installed package.
set(metadata "${PROJECT_BINARY_DIR}/python/roundel.dist-info")
file(WRITE "${metadata}/METADATA" "Metadata-Version: 2.1\nName: roundel\nVersion: ${PROJECT_VERSION}\n")
file(WRITE "${metadata}/entry_points.txt"
     "[torch.backends]\nroundel = _roundel_autoload:register_torch_backend\n")
file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/python/_roundel_autoload"
     "${PROJECT_BINARY_DIR}/python/_roundel_autoload" SYMBOLIC)

foreach(plugin roundel_python roundel_jax roundel_tensorflow)
    set_target_properties(${plugin} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${package}"
                                               INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
    target_link_libraries(${plugin} PRIVATE Roundel::roundel)
    if(SKBUILD)
        install(TARGETS ${plugin} DESTINATION .)
    endif()
endforeach()

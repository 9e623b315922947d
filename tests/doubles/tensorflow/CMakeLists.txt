# A TensorFlow pluggable device of type GPU on the double. It builds without TensorFlow.
add_library(double_tensorflow MODULE executor.c kernels.c pageable.c platform.c
                                     ../../../plugins/tensorflow/tf.c)
target_include_directories(double_tensorflow PRIVATE ../../../plugins/tensorflow)
target_link_libraries(double_tensorflow PRIVATE cuda_double roundel_headers ${CMAKE_DL_LIBS})
set_target_properties(double_tensorflow PROPERTIES PREFIX "" OUTPUT_NAME tensorflow_device
                                                   LIBRARY_OUTPUT_DIRECTORY "${folder}")
add_dependencies(double_tensorflow double_modules)

# The double with more calls, under the name of each library that TensorFlow's CUDA build loads.
# Where the double has one of those calls too, this one's comes first.
set(libraries "${folder}/tensorflow_cuda")
add_library(double_tensorflow_cuda SHARED cuda_build.c pageable.c)
target_include_directories(double_tensorflow_cuda PRIVATE ..)
target_link_libraries(double_tensorflow_cuda PRIVATE $<TARGET_OBJECTS:cuda_double>
                                                     roundel_cuda_headers Threads::Threads m)
target_link_options(double_tensorflow_cuda PRIVATE LINKER:-z,nodelete,-z,muldefs,-Bsymbolic)
set_target_properties(double_tensorflow_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${libraries}"
                                                        OUTPUT_NAME cuda SUFFIX .so.1)
add_dependencies(double_tensorflow_cuda cuda_double double_modules)
file(MAKE_DIRECTORY "${libraries}")
foreach(name cublas.so.12 cublasLt.so.12 cudart.so.12 cudnn.so.9 cufft.so.11 cusolver.so.11
             cusparse.so.12 nccl.so.2 nvidia-ml.so.1)
    file(CREATE_LINK libcuda.so.1 "${libraries}/lib${name}" SYMBOLIC)
endforeach()

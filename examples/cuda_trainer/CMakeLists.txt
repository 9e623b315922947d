add_executable(cuda_trainer main.c kernels.cu)
target_link_libraries(cuda_trainer PRIVATE Roundel::roundel CUDA::cudart_static)

# The CPU double of CUDA and NCCL, which double.h describes. It is never installed.
add_library(cuda_double SHARED
    arithmetic.c bootstrap.c calls.c collectives.c communicator.c contexts.c copies.c devices.c
    driver.c events.c exchange.c kernel.c launch.c lifecycle.c memory.c order.c
    pytorch_runtime.c rules.c streams.c)
target_include_directories(cuda_double INTERFACE . PRIVATE ../../support ../../transports/nccl)
target_link_libraries(cuda_double PUBLIC roundel_cuda_headers PRIVATE Threads::Threads m)
# Its streams' threads outlive a module that is unloaded.
target_link_options(cuda_double PRIVATE LINKER:-z,nodelete)
# A program's own search path then comes before LD_LIBRARY_PATH, which may lead to a real driver.
target_link_options(cuda_double INTERFACE LINKER:--disable-new-dtags)
# With the driver's name, it is what the modules get when they load the driver.
set(folder "${PROJECT_BINARY_DIR}/double")
set_target_properties(cuda_double PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${folder}" OUTPUT_NAME cuda
                                             SUFFIX .so.1)
file(MAKE_DIRECTORY "${folder}/without_nccl")
file(CREATE_LINK libcuda.so.1 "${folder}/libnccl.so.2" SYMBOLIC)

add_library(check_declarations OBJECT declarations.c)
target_link_libraries(check_declarations PRIVATE roundel_cuda_objects roundel_cuda_headers)

# A folder for ROUNDEL_MODULES that has the real modules but for NCCL's, and one whose NCCL module
# packs little at a time.
foreach(name cuda bench_cuda)
    file(CREATE_LINK "${ROUNDEL_MODULE_FOLDER}/${name}.so" "${folder}/without_nccl/${name}.so" SYMBOLIC)
endforeach()
roundel_add_module(double_small_rounds nccl "${folder}/small_rounds")
target_sources(double_small_rounds PRIVATE ../../transports/nccl/launch.c)
target_compile_definitions(double_small_rounds PRIVATE "ROUND_BYTES=(1200 << 10)")
target_link_libraries(double_small_rounds PRIVATE roundel_cuda_objects roundel_nccl_objects)
add_custom_target(double_modules)
add_dependencies(double_modules double_small_rounds roundel_bench_cuda roundel_cuda roundel_nccl)

roundel_add_module(double_profiler profiler "${PROJECT_BINARY_DIR}/double")
target_sources(double_profiler PRIVATE profiler.c)
target_link_libraries(double_profiler PRIVATE roundel_cuda_headers)

add_executable(double_beside_nccl ../../benchmarks/beside_nccl.c ../../benchmarks/turns.c)
add_executable(double_trainer ../../examples/cuda_trainer/main.c trainer_kernels.c)
target_include_directories(double_trainer PRIVATE ../../examples/cuda_trainer)
foreach(program double_beside_nccl double_trainer)
    target_link_libraries(${program} PRIVATE cuda_double Roundel::roundel m)
    add_dependencies(${program} double_modules)
endforeach()

add_executable(rule_tests rule_tests.c)
target_link_libraries(rule_tests PRIVATE cuda_double test_trials Roundel::roundel Threads::Threads)

function(expect_of_double name output)
    add_test(NAME double_${name} COMMAND rule_tests ${name})
    set_tests_properties(double_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${output}" TIMEOUT 60)
endfunction()

set(unbroken "^as expected\n$")
expect_of_double(init_needs_every_rank "${unbroken}")
expect_of_double(sizes_differ "double: rank . came for . ranks, and rank . for")
expect_of_double(call_while_in_progress "double: ncclAllReduce .* earlier call was in progress")
expect_of_double(launch_follows_the_polls "${unbroken}")
expect_of_double(streams_run_late "${unbroken}")
expect_of_double(host_reads_device "double: the host touched device memory")
expect_of_double(out_of_bounds "double: ncclAllReduce is out of bounds: 68 bytes at offset 0 of 64")
expect_of_double(other_device "double: cudaMemsetAsync on device 2 was given memory of device")
expect_of_double(use_after_free "double: cudaMemsetAsync ran on memory that is freed")
expect_of_double(misaligned "double: ncclSend .* not aligned")
expect_of_double(wrongly_in_place "double: ncclAllGather .* overlap, and not in place")
expect_of_double(calls_differ "double: calls do not match")
expect_of_double(orders_differ "double: ranks . and . use their communicators in different orders")
expect_of_double(lost_peer "${unbroken}")
expect_of_double(silently_lost_peer "${unbroken}")
expect_of_double(two_threads_enter "double: nccl.* while another thread was in nccl")
expect_of_double(leak "double: leaked at exit: 2 of kind stream")

add_subdirectory(tensorflow)

# The CPU double of CUDA and NCCL, which double.h describes. It is never installed.
add_library(cuda_double SHARED arithmetic.c calls.c collectives.c communicators.c copies.c devices.c
                               events.c exchange.c founding.c kernel.c memory.c order.c rules.c
                               streams.c)
target_include_directories(cuda_double INTERFACE . PRIVATE ../../support ../../transports/cuda)
target_link_libraries(cuda_double PUBLIC roundel_cuda_headers PRIVATE Threads::Threads m)
# Its streams' threads outlive a module that is unloaded.
target_link_options(cuda_double PRIVATE LINKER:-z,nodelete)
set_target_properties(cuda_double PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/double")

# Roundel's modules on the double, in folders for ROUNDEL_MODULES.
roundel_add_module(double_nccl nccl "${PROJECT_BINARY_DIR}/double/with_nccl")
target_link_libraries(double_nccl PRIVATE roundel_cuda_objects roundel_nccl_objects cuda_double)
roundel_add_module(double_cuda cuda "${PROJECT_BINARY_DIR}/double/without_nccl")
target_link_libraries(double_cuda PRIVATE roundel_cuda_objects roundel_cuda_entry cuda_double)
add_custom_target(double_modules)
add_dependencies(double_modules double_nccl double_cuda)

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

add_library(sim_world STATIC check.c cluster.c heap.c layout.c link.c network.c node.c event_queue.c
                             packets.c sessions.c)
target_link_libraries(sim_world PUBLIC roundel_internals test_reference)
# These send the library's allocations through heap.c, which charges them to a rank.
foreach(function malloc calloc realloc aligned_alloc free)
    target_link_options(sim_world PUBLIC LINKER:--wrap=${function})
endforeach()

add_executable(simulate verify.c runner.c job_plan.c simulate.c tensors.c)
add_executable(measure_costs measure_costs.c)
add_executable(simulate_servers simulate_servers.c)
add_executable(measure_turns measure_turns.c)
add_executable(check_schedules check_schedules.c proof.c symbolic.c)
foreach(program simulate simulate_servers measure_costs measure_turns check_schedules)
    target_link_libraries(${program} PRIVATE sim_world)
endforeach()

add_executable(simulate_membership membership/simulate_membership.c membership/trainers.c
                                   membership/world.c)
target_link_libraries(simulate_membership PRIVATE roundel_internals test_reference)

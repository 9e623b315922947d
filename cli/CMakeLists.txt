pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.11)

add_executable(roundel_cli
    command.c flags.c info.c main.c
    bench/adasum.c bench/barrier.c bench/bench.c bench/collectives.c bench/elements.c bench/gpu.c
    bench/lookups.c bench/models.c bench/pattern.c bench/priority.c bench/report.c bench/settings.c
    bench/sparse.c bench/step.c bench/sweep.c bench/timing.c bench/workload.c
    run/blame.c run/child.c run/console.c run/crew.c run/descendants.c run/launch.c run/relay.c
    run/rendezvous.c run/run.c run/signals.c run/supervisor.c status/status.c status/survey.c)
set_target_properties(roundel_cli PROPERTIES OUTPUT_NAME roundel)
target_include_directories(roundel_cli PRIVATE .)
target_link_libraries(roundel_cli PRIVATE
    roundel_static roundel_support PkgConfig::LIBUV PkgConfig::JANSSON m ${CMAKE_DL_LIBS})
target_compile_definitions(roundel_cli PRIVATE
    INSTALLED_MODULES="${CMAKE_INSTALL_FULL_LIBDIR}/roundel")

install(TARGETS roundel_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})

if(ROUNDEL_HAS_CUDA)
    roundel_add_module(roundel_bench_cuda bench_cuda "${ROUNDEL_MODULE_FOLDER}")
    target_sources(roundel_bench_cuda PRIVATE bench/gpu_calls.c)
    target_link_libraries(roundel_bench_cuda PRIVATE CUDA::cudart_static)
    install(TARGETS roundel_bench_cuda DESTINATION "${CMAKE_INSTALL_LIBDIR}/roundel")
endif()

add_executable(roundel_cli
    command.c flags.c wrap.c help.c info.c main.c values.c
    bench/adasum.c bench/barrier.c bench/bench.c bench/bench_flags.c bench/collectives.c
    bench/elements.c bench/gpu.c bench/lookups.c bench/models.c bench/names.c bench/pattern.c
    bench/priority.c bench/report.c bench/settings.c bench/sparse.c bench/step.c bench/sweep.c
    bench/timing.c bench/workload.c
    report/charts.c report/html.c report/page.c report/profile.c report/report.c report/scanner.c
    report/summary.c report/totals.c report/tensors.c report/terminal.c report/trace.c
    report/verdicts.c report/format.c
    run/agent.c run/blame.c run/channel.c run/child.c run/console.c run/crew.c run/descendants.c
    run/elastic_flags.c run/environment.c run/fleet.c run/guard.c run/hostfile.c run/hosts.c
    run/idle_flags.c run/logs.c run/option_flags.c run/reception.c run/relay.c run/remote.c
    run/run.c run/shares.c run/signals.c run/squad.c run/ssh.c run/supervisor.c run/tap.c
    run/elastic/departures.c run/elastic/discovery.c run/elastic/ending.c run/elastic/hiring.c
    run/elastic/pool.c run/elastic/sites.c
    status/status.c status/survey.c)
set_target_properties(roundel_cli PROPERTIES OUTPUT_NAME roundel)
target_include_directories(roundel_cli PRIVATE .)
target_link_libraries(roundel_cli PRIVATE
    roundel_static roundel_support PkgConfig::ROUNDEL_LIBUV PkgConfig::ROUNDEL_JANSSON
    m ${CMAKE_DL_LIBS})
target_compile_definitions(roundel_cli PRIVATE
    INSTALLED_MODULES="${CMAKE_INSTALL_FULL_LIBDIR}/roundel")

if(ROUNDEL_INSTALL)
    install(TARGETS roundel_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
    install(FILES roundel.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

if(ROUNDEL_HAS_CUDA)
    roundel_add_module(roundel_bench_cuda bench_cuda "${ROUNDEL_MODULE_FOLDER}")
    target_sources(roundel_bench_cuda PRIVATE bench/gpu_calls.c)
    target_link_libraries(roundel_bench_cuda PRIVATE CUDA::cudart_static)
    roundel_install_module(roundel_bench_cuda cuda)
endif()

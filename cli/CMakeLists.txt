add_executable(roundel_cli
    command.c flags.c help.c info.c main.c server.c values.c wrap.c
    bench/adasum.c bench/barrier.c bench/bench.c bench/bench_flags.c bench/collectives.c
    bench/elements.c bench/gpu.c bench/lookups.c bench/models.c bench/names.c
    bench/pattern.c bench/priority.c bench/report.c bench/settings.c bench/sparse.c bench/step.c
    bench/sweep.c bench/timing.c bench/workload.c
    report/charts.c report/format.c report/html.c report/page.c report/profile.c
    report/remedies.c report/report.c report/scanner.c report/sorter.c report/summary.c
    report/tensors.c report/terminal.c report/totals.c report/trace.c report/verdicts.c
    run/affinity.c run/agent.c run/channel.c run/child.c run/cluster.c run/console.c
    run/descendants.c run/elastic_flags.c run/environment.c run/first_failure.c run/hostfile.c
    run/hosts.c run/ignored_flags.c run/line_buffer.c run/local_ranks.c run/logs.c
    run/option_flags.c run/pipe_reader.c run/rank_table.c run/reaper.c run/remote.c run/rendezvous.c
    run/run.c run/signals.c run/ssh.c run/static_job.c run/supervisor.c
    run/processes.c run/servers.c run/stop_request.c run/wait_notice.c
    run/elastic/discovery.c run/elastic/driver.c run/elastic/host_table.c run/elastic/outcome.c
    run/elastic/scale_down.c run/elastic/spawner.c run/elastic/stragglers.c
    run/elastic/worker_table.c
    status/status.c status/client.c status/prometheus.c)
set_target_properties(roundel_cli PROPERTIES OUTPUT_NAME roundel)
target_include_directories(roundel_cli PRIVATE .)
target_link_libraries(roundel_cli PRIVATE
    roundel_static roundel_net roundel_support PkgConfig::ROUNDEL_LIBUV PkgConfig::ROUNDEL_JANSSON
    PkgConfig::ROUNDEL_ZLIB m ${CMAKE_DL_LIBS})
target_compile_definitions(roundel_cli PRIVATE
    INSTALLED_MODULES="${CMAKE_INSTALL_FULL_LIBDIR}/roundel")

if(ROUNDEL_INSTALL)
    install(TARGETS roundel_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
    install(FILES roundel.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

if(ROUNDEL_CUDA)
    roundel_add_module(roundel_bench_cuda bench_cuda "${ROUNDEL_MODULE_FOLDER}")
    target_sources(roundel_bench_cuda PRIVATE bench/gpu_calls.c)
    roundel_install_module(roundel_bench_cuda cuda)
endif()

"""Device tensors: on the CPU double of CUDA and NCCL, and on real GPUs where there are any.

The double fails a rank that breaks one of its rules or leaks a handle, so every test checks those.
A test that takes `devices` runs on both. The others need the double's counters or its faults.
"""

import itertools
import re
import shutil
import signal

import pytest
from devices import (
    DOUBLE,
    ON_THE_DOUBLE,
    SMALL_ROUNDS,
    WITH_NCCL,
    WITHOUT_NCCL,
    Devices,
    each_way,
    needs_the_build,
    require_gpus,
)
from harness import BUILD, ROUNDEL, run, succeed

PEER_LOST, TIMED_OUT = "4", "6"

pytestmark = needs_the_build

each_start = pytest.mark.parametrize("start", ["stream", "event"])


@pytest.fixture(
    params=["double", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.unsanitized])]
)
def devices(request):
    return DOUBLE if request.param == "double" else Devices("device", require_gpus())


@pytest.mark.parametrize(
    "size", [3, 1, 4, *(pytest.param(size, marks=pytest.mark.full) for size in (2, 5))]
)
def test_nccl_conforms(devices, size):
    devices.conform(size, size, ROUNDEL_TRANSPORT="nccl")


@pytest.mark.gpu
def test_nccl_conforms_on_all_gpus():
    gpus = require_gpus()
    Devices("device", gpus).conform(gpus, 11, ROUNDEL_TRANSPORT="nccl")


def test_int8_goes_through_the_host_with_its_residual(devices):
    devices.run_scenario(3, "as_on_the_host", "int8")


def test_an_op_group_may_mix_host_and_device_memory(devices):
    devices.run_scenario(3, "mixed_unit")


@pytest.mark.no_asan
@pytest.mark.no_tsan
def test_blocking_communicators_conform(devices):
    devices.conform(2, 6, NCCL_COMM_BLOCKING=1)


@pytest.mark.full
@pytest.mark.parametrize("threshold", ["0", "100", "20K"])
def test_nccl_conforms_however_much_is_fused(devices, threshold):
    devices.conform(3, 7, ROUNDEL_FUSION_THRESHOLD=threshold)


def test_ranks_that_share_a_device_conform_through_the_host(devices):
    """With two devices, ranks 0 and 2 share one, so some process sets use NCCL and some cannot."""
    log = devices.conform(3, 8, shared=min(devices.count, 2))
    assert "go through host memory" in log and "use the same device" in log


def test_sharing_a_device_is_an_error_where_nccl_was_asked_for(devices):
    shared = min(devices.count, 2)
    for output in devices.run_scenario(
        3, "devices_unusable", shared=shared, ROUNDEL_TRANSPORT="nccl"
    ):
        assert all(each in output for each in ["rank 0", f"rank {shared}", "use the same device"])


@pytest.mark.no_asan
@pytest.mark.no_tsan
def test_the_module_without_nccl_conforms(devices):
    assert "has no NCCL" in devices.conform(2, 9, modules=WITHOUT_NCCL)


@pytest.mark.parametrize(
    "tensors, modules, work",
    [
        ("fused", WITH_NCCL, [1, 1, 2]),
        ("large", WITH_NCCL, [1, 1, 0]),
        ("large", WITHOUT_NCCL, [0, 0, 0]),
    ],
    ids=["fused", "large", "staged"],
)
def test_a_batch_takes_one_launch_and_kernels_only_to_fuse(tensors, modules, work):
    for output in DOUBLE.run_scenario(3, "device_work", tensors, modules=modules):
        assert [int(count) for count in output.split()] == work


@each_start
def test_a_stream_ordered_operation_completes_while_its_stream_is_held_up(devices, start):
    devices.run_scenario(3, "stream_ordered", start)


@each_way
@each_start
def test_an_operation_waits_for_its_input(devices, start, modules):
    devices.run_scenario(3, "late_input", start, modules=modules)


@pytest.mark.parametrize("completion", ["plain", "stream_ordered"])
def test_an_error_that_nccl_latches_fails_every_rank(completion):
    outputs = DOUBLE.run_scenario(3, "device_links_cut", completion)
    assert all(output.startswith(PEER_LOST) for output in outputs), outputs
    assert any("NCCL" in output for output in outputs), outputs


@pytest.mark.parametrize("completion", ["plain", "stream_ordered"])
def test_silence_in_nccl_times_out(completion):
    outputs = DOUBLE.run_scenario(
        3, "device_links_cut", completion, DOUBLE_SILENT_LOSS=1, ROUNDEL_STALL_TIMEOUT=1
    )
    assert all(output.startswith((PEER_LOST, TIMED_OUT)) for output in outputs), outputs
    assert any("ROUNDEL_STALL_TIMEOUT" in output for output in outputs), outputs


@pytest.mark.parametrize("first", ["older", "newer"])
def test_a_failure_frees_a_stream_that_two_communicators_hold_up(first):
    outputs = DOUBLE.run_scenario(
        2, "device_sets_stuck", first, DOUBLE_SILENT_LOSS=1, ROUNDEL_STALL_TIMEOUT=1
    )
    assert all(output.startswith((PEER_LOST, TIMED_OUT)) for output in outputs), outputs


def expect_rank_1_lost(devices, scenario, **variables):
    with devices.job(3, "scenario", scenario, **variables) as job:
        first, dying, last = job.start_all()
        dying.finish(-signal.SIGKILL)
        assert first.finish().startswith(PEER_LOST) and last.finish().startswith(PEER_LOST)


def test_a_death_frees_the_devices_that_wait_for_it(devices):
    expect_rank_1_lost(devices, "device_peer_dies")


def test_a_death_frees_the_devices_though_nccl_reports_nothing():
    expect_rank_1_lost(DOUBLE, "device_peer_dies", DOUBLE_SILENT_LOSS=1)


@each_way
@pytest.mark.parametrize(
    "mistake, words",
    [
        ("input", ["input", "host"]),
        ("output", ["output", "host"]),
        ("neighbour", ["input", "device"]),
        ("later:neighbour", ["a group has one on each rank"]),
        ("absent", ["99"]),
    ],
)
def test_a_wrong_pointer_or_device_is_refused_and_harms_nothing(devices, mistake, words, modules):
    if "neighbour" in mistake and devices.count < 3:
        pytest.skip("each of two ranks needs a next GPU, which takes three")
    for output in devices.run_scenario(2, "device_refusal", mistake, modules=modules):
        assert all(word in output for word in ['allreduce "trial/2"', *words]), output


@each_way
def test_an_allocator_that_gives_host_memory_fails_on_that_rank_alone(devices, modules):
    outputs = devices.run_scenario(3, "device_result_on_host", modules=modules)
    assert "the allocator's memory" in outputs.pop(1)
    assert outputs == ["", ""]


@pytest.mark.parametrize(
    "modules, devices, allocation",
    [
        (WITH_NCCL, 3, "cuMemAllocAsync"),
        (WITH_NCCL, 2, "cuMemHostAlloc"),
        (WITHOUT_NCCL, 3, "cuMemHostAlloc"),
    ],
    ids=["nccl", "shared", "staged"],
)
def test_each_cuda_call_that_fails_is_named_and_no_rank_hangs(modules, devices, allocation):
    """The ranks free their tensors at once, so the double also notices work that is left over."""
    seen = set()
    for spared in itertools.count():
        outputs = DOUBLE.run_scenario(
            3, "device_call_fails", spared, modules=modules, DOUBLE_DEVICES=devices
        )
        call, outcome = outputs[1].split("\n")
        if call == "none":
            break
        seen.add(call)
        assert f"{call} failed: out of memory" in outcome
    assert outputs == ["none\nright"] * 3
    assert allocation in seen


@each_start
def test_a_stream_that_is_being_captured_is_refused(devices, start):
    for output in devices.run_scenario(2, "device_capture", start):
        assert "being captured" in output


@pytest.mark.parametrize("joiner", ["none", 1])
@pytest.mark.no_asan
@pytest.mark.no_tsan
def test_tensors_larger_than_the_scratch_go_in_rounds(devices, joiner):
    outputs = devices.run_scenario(
        3, "large_tensors", joiner, modules=SMALL_ROUNDS, TEST_COUNTER="launches"
    )
    if devices is DOUBLE:
        assert all(int(output) > 20 for output in outputs), outputs


@pytest.mark.parametrize("joiner", ["none", 1])
def test_staged_tensors_larger_than_a_window_come_out_right(devices, joiner):
    devices.run_scenario(3, "staged_windows", joiner, modules=WITHOUT_NCCL)


@each_way
def test_later_batches_allocate_nothing_and_never_make_the_host_wait(modules):
    assert DOUBLE.run_scenario(3, "steady_state", modules=modules) == ["0 0"] * 3


def test_a_device_without_memory_pools_conforms():
    DOUBLE.conform(2, 10, DOUBLE_NO_POOLS=1)


def test_a_workspace_spares_the_allocation_of_scratch():
    assert DOUBLE.run_scenario(3, "with_workspace") == ["0"] * 3


def test_an_average_is_a_sum_to_nccl(devices):
    outputs = devices.run_scenario(4, "averages", TEST_COUNTER="unswitchable")
    if devices is DOUBLE:
        assert outputs == ["0"] * 4


@each_way
def test_16_bit_floats_accumulate_in_float32(devices, modules):
    devices.run_scenario(4, "extreme_halves", modules=modules)


def test_a_step_of_resnet50_takes_about_ten_launches():
    for output in DOUBLE.run_scenario(3, "backward_pass", ROUNDEL_FUSION_THRESHOLD="256K"):
        assert 6 <= int(output) <= 14


@pytest.mark.parametrize(("first", "communicators"), [("sum", 1), ("send", 2)])
def test_sends_take_no_communicator_for_each_direction(devices, first, communicators):
    outputs = devices.run_scenario(3, "sends_both_ways", first, TEST_COUNTER="communicators")
    if devices is DOUBLE:
        assert outputs == [str(communicators)] * 3


@each_way
def test_no_thread_makes_a_context_on_another_device(modules):
    assert DOUBLE.run_scenario(3, "fresh_threads", modules=modules) == ["0", "1", "2"]


@pytest.mark.parametrize("ending", ["waits", "shuts_down"])
def test_a_device_that_is_late_for_longer_than_the_timeout_is_no_failure(devices, ending):
    devices.run_scenario(3, "slow_device", ending, ROUNDEL_TIMEOUT=1)


def test_after_a_failure_nothing_touches_a_completed_operations_buffers(devices):
    expect_rank_1_lost(devices, "failure_behind_work")


@each_way
def test_a_graph_can_be_captured_while_an_operation_is_in_flight(devices, modules):
    devices.run_scenario(3, "capture_beside", modules=modules)


def test_the_per_thread_stream_orders_the_thread_that_submitted(devices):
    for output in devices.run_scenario(3, "per_thread_stream"):
        assert "cudaStreamPerThread" in output


def test_an_ordered_allocator_lets_an_all_gather_overtake_later_work(devices):
    devices.run_scenario(3, "gather_overlaps")


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("dropped", "scenario"), [("fences", "late_input"), ("holds", "stream_ordered")]
)
def test_the_double_notices_a_missing_wait(dropped, scenario):
    """Without the wait two streams do race, which ThreadSanitizer would rightly report."""
    with DOUBLE.job(3, "scenario", scenario, DOUBLE_DROP=dropped) as job:
        ranks = job.start_all()
        assert any(rank.process.wait() != 0 for rank in ranks)


def test_a_kernel_that_cannot_be_loaded_is_refused_before_any_work():
    for output in DOUBLE.run_scenario(2, "devices_unusable", "system", DOUBLE_NO_COMPILER=1):
        assert "cannot load the packing kernel" in output


@pytest.mark.unsanitized
@pytest.mark.parametrize("device", ["sm_90", pytest.param("sm_120", marks=pytest.mark.full)])
def test_the_kernel_assembles_and_keeps_to_registers(device):
    ptx = BUILD / "transports/kernel.ptx"
    result = run(shutil.which("ptxas"), "-v", "-arch", device, ptx, "-o", "/dev/null")
    assert result.returncode == 0 and " 0 bytes stack frame" in result.stderr, result.stderr


@pytest.mark.parametrize("module", ["cuda", "nccl", "bench_cuda"])
def test_a_module_links_no_library_of_nvidias(module):
    needed = re.findall(r"NEEDED +(\S+)", succeed("objdump", "-p", WITH_NCCL / f"{module}.so"))
    assert "libc.so.6" in needed and not [each for each in needed if re.match("libn?c[uc]", each)]


def test_info_says_what_it_found():
    found = succeed(ROUNDEL, "info", **ON_THE_DOUBLE)
    assert re.search(r"nccl +available: .*NCCL 2\.\d+\.\d+ from .*double.*; a driver for", found)


def test_info_says_what_to_install(tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(BUILD / "double/libcuda.so.1")
    (tmp_path / "libnccl.so.2").symlink_to(BUILD / "double/profiler.so")
    found = succeed(ROUNDEL, "info", LD_LIBRARY_PATH=tmp_path)
    assert re.search(r"cuda +available", found)
    assert re.search(r"nccl +unavailable: .*pip install --upgrade nvidia-nccl-cu13", found)


def test_a_missing_module_is_named(devices, tmp_path):
    for output in devices.run_scenario(2, "devices_unusable", modules=tmp_path):
        assert "cuda.so" in output and "ROUNDEL_MODULES" in output


def test_host_and_device_memory_do_not_match(devices):
    for output in devices.run_scenario(3, "memories_differ"):
        assert "memory" in output and "host" in output and "cuda" in output


@each_way
@pytest.mark.parametrize("joiner", [0, 2])
def test_a_rank_can_join_before_it_has_used_a_device(devices, joiner, modules):
    devices.run_scenario(3, "join_without_a_device", joiner, modules=modules)

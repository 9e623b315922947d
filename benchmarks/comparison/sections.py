"""The races. Those of one section share their jobs."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator

from . import works
from .libraries import Libraries, with_variants
from .timing import Race, Runner, Setting
from .works import KIB, MIB, MODELS, Work, in_words, of_size

TINY = 8, 256, 4 * KIB
LARGE = MIB, 16 * MIB, 128 * MIB
SIZES = *TINY, 64 * KIB, *LARGE
SHM_SIZES = *TINY, 64 * KIB, 256 * KIB, *LARGE
TORCH = "torch-newest"
APART_OR_GROUPED = {0: "one by one", 1: "grouped"}


def _gloo(have: Libraries, ranks: int = 2) -> list[Setting]:
    """With two ranks, the newer PyTorch that DeepSpeed runs on has a try too."""
    environments = [TORCH, "deepspeed"] if ranks == 2 else [TORCH]
    return [
        each._replace(words=f"in the environment {name}")
        for name in environments
        for each in have.in_python(name, "torch", "gloo", ranks)
    ]


def shm(have: Libraries) -> Iterator[Race]:
    """All-reduce in shared memory"""
    ours = have.roundel()
    mpis = [Runner("Open MPI", have.open_mpi("shm")), Runner("MPICH", have.mpich())]
    mpis += [Runner("Intel MPI", have.intel_mpi())]
    peers = [*mpis, Runner("Floor", have.floor("shm")), Runner("Horovod", have.horovod("torch"))]
    for size in SHM_SIZES:
        runners = [Runner("Roundel", ours), *(peers if size in TINY else peers[:-1])]
        yield Race(in_words(size), of_size(size), runners)
    ordered = Runner("Roundel", with_variants(ours, {1: "ordered"}))
    for size in TINY:
        yield Race(f"{in_words(size)}, ordered", of_size(size), [ordered, *mpis])


def models(have: Libraries) -> Iterator[Race]:
    """A step's gradients, from C"""
    ours, floor = Runner("Roundel", have.roundel()), have.floor("shm")
    horovod = Runner("Horovod", with_variants(have.horovod("torch"), APART_OR_GROUPED))
    fused = Runner("Roundel, one buffer", have.roundel())
    for name, work in MODELS.items():
        whole = work.as_one_buffer()
        others = [horovod, Runner("Floor", floor, whole), fused._replace(work=whole)]
        yield Race(name, work, [ours, *others])


def tcp(have: Libraries) -> Iterator[Race]:
    """All-reduce over TCP on loopback"""
    runners = [Runner("Roundel", have.roundel(ROUNDEL_TRANSPORT="tcp"))]
    runners += [Runner("Open MPI", have.open_mpi("tcp")), Runner("Gloo", _gloo(have))]
    runners += [Runner("Floor", have.floor("tcp"))]
    for size in 8, *SIZES[2:]:
        yield Race(in_words(size), of_size(size), runners)
    ordered = Runner("Roundel", with_variants(runners[0].settings, {1: "ordered"}))
    yield Race("8 B, ordered", of_size(8), [ordered, *runners[1:]])


def encryption_on_loopback(have: Libraries) -> Iterator[Race]:
    """Encryption on loopback"""
    runners = [Runner("Clear", have.roundel(ROUNDEL_TRANSPORT="tcp"))]
    runners += [Runner("Encrypted", have.roundel(ROUNDEL_TRANSPORT="tcp", ROUNDEL_ENCRYPT="all"))]
    for size in 8, *SIZES[2:-1]:
        yield Race(in_words(size), of_size(size), runners)
    ordered = [Runner(each.name, with_variants(each.settings, {1: "ordered"})) for each in runners]
    yield Race("8 B, ordered", of_size(8), ordered)


def crowded(have: Libraries) -> Iterator[Race]:
    """All-reduce with more ranks"""
    for ranks in 3, 4, 8, 16:
        is_oversubscribed = ranks > len(os.sched_getaffinity(0))
        runners = [Runner("Roundel", have.roundel(ranks))]
        runners += [Runner("Open MPI", have.open_mpi("shm", ranks, is_oversubscribed))]
        # Sixteen copies of PyTorch take too long to start.
        runners += [Runner("Gloo", _gloo(have, ranks))] * (ranks < 16)
        for size in 8, 64 * KIB, *LARGE[:2]:
            yield Race(f"{ranks} ranks, {in_words(size)}", of_size(size), runners)


def halves(have: Libraries) -> Iterator[Race]:
    """16-bit floats, beside as many bytes of float32"""
    single, half, brain = (have.roundel() for _ in range(3))
    for size in LARGE:
        runners = [Runner("float32", single)]
        runners += [Runner("float16", half, of_size(size, dtype=works.FLOAT16))]
        runners += [Runner("bfloat16", brain, of_size(size, dtype=works.BFLOAT16))]
        yield Race(in_words(size), of_size(size), runners)


def collectives(have: Libraries) -> Iterator[Race]:
    """The other collectives, in shared memory"""
    runners = [Runner("Roundel", have.roundel()), Runner("Open MPI", have.open_mpi("shm")[:1])]
    runners += [Runner("MPICH", have.mpich()[:2]), Runner("Intel MPI", have.intel_mpi()[:2])]
    names = {works.ALLGATHER: "All-gather", works.BROADCAST: "Broadcast"}
    names |= {works.REDUCE_SCATTER: "Reduce-scatter", works.ALLTOALL: "All-to-all"}
    for collective, name in names.items():
        for size in LARGE:
            yield Race(f"{name}, {in_words(size)}", of_size(size, collective), runners)


def defaults(have: Libraries) -> Iterator[Race]:
    """The defaults, beside the best fixed setting"""
    choices = [("ROUNDEL_FUSION_THRESHOLD", each) for each in ("0", "1M", "64M", "1G")]
    choices += [("ROUNDEL_ALGORITHM", each) for each in ("latency", "bandwidth", "ring")]
    for transport, ranks in ("shm", 2), ("shm", 4), ("tcp", 2):
        fixed = [
            Setting(f"{name}={value}", job.job)
            for name, value in choices
            for job in have.roundel(ranks, False, ROUNDEL_TRANSPORT=transport, **{name: value})
        ]
        runners = [Runner("Defaults", have.roundel(ranks, ROUNDEL_TRANSPORT=transport))]
        runners += [Runner("Best setting", fixed)]
        for name, work in MODELS.items():
            if name != "bert" or (transport, ranks) == ("shm", 2):
                yield Race(f"{name}, {transport}, {ranks} ranks", work, runners)


def pytorch(have: Libraries) -> Iterator[Race]:
    """From PyTorch"""
    ours, gloo = Runner("Roundel", have.in_python(TORCH, "torch", "roundel")), _gloo(have)
    horovod = have.horovod("torch")
    peers = [Runner("Horovod", horovod), Runner("Gloo", gloo)]
    yield Race("8 B, blocking", of_size(8), [ours, *peers])
    peers[0] = Runner("Horovod", with_variants(horovod, APART_OR_GROUPED))
    for name, work in MODELS.items():
        yield Race(name, work, [ours, peers[0], Runner("Gloo", gloo, work.as_one_buffer())])
    in_arena = Runner("Roundel", with_variants(ours.settings, {works.IN_ARENA: "in the arena"}))
    for name in "resnet50", "autoencoder":
        work = MODELS[name]
        others = [peers[0], Runner("Gloo", gloo, work.as_one_buffer())]
        yield Race(f"{name}, in the arena", work, [in_arena, *others])


def many(have: Libraries) -> Iterator[Race]:
    """1,000 tensors of 1 KiB, beside one buffer"""
    work = MODELS["small"]
    in_c = [have.roundel() for _ in range(2)]
    in_torch = [have.in_python(TORCH, "torch", "roundel") for _ in range(2)]
    for name, (whole, apart), grouped in ("C", in_c, 2), ("PyTorch", in_torch, 1):
        runners = [Runner("One buffer", whole, work.as_one_buffer())]
        runners += [Runner("One grouped call", with_variants(apart, {grouped: ""}))]
        yield Race(f"From {name}", work, [*runners, Runner("A call for each", apart)])


def blocking(have: Libraries) -> Iterator[Race]:
    """One blocking all-reduce from PyTorch"""
    runners = [Runner("Roundel", have.in_python(TORCH, "torch", "roundel"))]
    runners += [Runner("DeepSpeed", have.deepspeed()), Runner("Gloo", _gloo(have))]
    for size in SHM_SIZES[:-1]:
        yield Race(in_words(size), of_size(size), runners)


def backend(have: Libraries) -> Iterator[Race]:
    """From torch.distributed"""
    names = {"Roundel": "roundel", "Gloo": "gloo", "No communication": "fake"}
    jobs = {name: have.in_python(TORCH, "backend", its) for name, its in names.items()}
    views = {0: "copied buckets", 1: "gradients as views"}
    for name, work, variants in [
        (
            "DDP step, resnet50's shapes",
            MODELS["resnet50"]._replace(collective=works.DDP_STEP),
            views,
        ),
        ("DDP step, autoencoder", Work(works.TRAIN, counts=(64,)), views),
        ("FSDP step, transformer", Work(works.FSDP_STEP, counts=(1,)), {0: ""}),
    ]:
        yield Race(name, work, [Runner(k, with_variants(job, variants)) for k, job in jobs.items()])
    for number, name in enumerate(works.BACKEND_CALLS):
        runners = [Runner(k, with_variants(jobs[k], {number: ""})) for k in ("Roundel", "Gloo")]
        for size in (KIB,) if "barrier" in name else (KIB, 16 * MIB):
            yield Race(f"{name}, {in_words(size)}", of_size(size), runners)


def tensorflow(have: Libraries) -> Iterator[Race]:
    """From TensorFlow"""
    newest = [Runner("Roundel", have.in_python("newest", "tensorflow", "roundel"))]
    newest += [Runner("MWMS", have.strategy("newest"))]
    yield Race("autoencoder's gradients, 2.21", MODELS["autoencoder"], newest)

    ours = Runner("Roundel", have.in_python("horovod", "tensorflow", "roundel"))
    horovod = have.horovod("tensorflow")
    peers = [Runner("MWMS", have.strategy("horovod"))]
    peers += [Runner("Horovod", with_variants(horovod, APART_OR_GROUPED))]
    yield Race("autoencoder's gradients, 2.15", MODELS["autoencoder"], [ours, *peers])

    peers[0] = Runner("One rank", have.on_one_core("horovod", "tensorflow", "keras"))
    for name, kind in ("autoencoder", works.TRAIN), ("convnet", works.TRAIN_CONVNET):
        yield Race(f"`fit`, {name}, 2.15", Work(kind, counts=(64,)), [ours, *peers])


def keras_step(have: Libraries) -> Iterator[Race]:
    """Four Keras steps of the autoencoder"""
    ours = have.in_python("newest", "tensorflow", "roundel")
    alone = Runner("One process", have.on_one_core("newest", "tensorflow", "keras"))
    # They share the cache and the memory bus as ranks do, and exchange nothing.
    apart = Runner("Two processes, no Roundel", have.in_python("newest", "tensorflow", "keras"))
    for variant, name in enumerate(["Adamax", "Adamax, `shard_state`"]):
        ranks = Runner("Two ranks", with_variants(ours, {variant: ""}))
        yield Race(name, Work(works.KERAS_STEPS, counts=(64,)), [ranks, alone, apart])


def jax(have: Libraries) -> Iterator[Race]:
    """From JAX, compiled"""
    ours, psum = have.in_python("jax-newest", "jax", "roundel"), have.psum("jax-newest")
    in_c, whole = Runner("Roundel from C", have.roundel()), have.psum("jax-newest")
    for name in "resnet50", "autoencoder":
        work = MODELS[name]
        peers = [Runner("psum", psum), Runner("psum, one buffer", whole, work.as_one_buffer())]
        yield Race(name, work, [Runner("Roundel", ours), in_c, *peers])


def drift(have: Libraries) -> Iterator[Race]:
    """The cost of the drift check"""
    parts = ["The step", "The check alone", "Without the check"]

    def runners(environment: str, framework: str, count: int) -> list[Runner]:
        job = have.in_python(environment, framework, "roundel")
        return [Runner(name, with_variants(job, {i: ""})) for i, name in enumerate(parts[:count])]

    work = Work(works.CHECKED_STEP, counts=(64,))
    yield Race("PyTorch", work, runners(TORCH, "torch", 2))
    yield Race("Keras", work, runners("newest", "tensorflow", 3))
    in_xla = work._replace(collective=works.CHECKED_STEP_IN_XLA)
    yield Race("Keras, XLA", in_xla, runners("newest", "tensorflow", 3))


def one_line(have: Libraries) -> Iterator[Race]:
    """An epoch of `fit`"""
    job = have.in_python("newest", "keras", "roundel")
    ways = {"`distribute`": works.IN_ONE_LINE, "By hand": works.BY_HAND}
    tiny = Work(works.FIT_TINY, counts=(32,))
    for name, work, how in [
        ("autoencoder", Work(works.FIT, counts=(64,)), works.QUIETLY),
        ("tiny", tiny, works.QUIETLY),
        ("tiny, progress bar", tiny, works.WITH_PROGRESS_BAR),
        ("tiny, a callback reads each batch's logs", tiny, works.WITH_CALLBACK),
        ("tiny, `tf.data`", tiny, works.ON_A_DATASET),
        ("tiny, `steps_per_execution=16`", tiny, works.IN_EXECUTIONS),
    ]:
        runners = [Runner(k, with_variants(job, {way + how: ""})) for k, way in ways.items()]
        yield Race(name, work, runners)


def idle(have: Libraries) -> Iterator[Race]:
    """Arithmetic on both cores"""
    runners = [Runner("Beside Roundel", have.roundel()), Runner("Alone", have.floor("shm")[:1])]
    yield Race("A loop", Work(works.COMPUTE), runners)


def timeline(have: Libraries) -> Iterator[Race]:
    """The cost of a timeline"""
    with tempfile.TemporaryDirectory() as folder:
        runners = [Runner("Off", have.roundel())]
        runners += [Runner("On", have.roundel(ROUNDEL_TIMELINE=f"{folder}/trace.json"))]
        for name in "resnet50", "small":
            yield Race(name, MODELS[name], runners)


def limited(have: Libraries) -> Iterator[Race]:
    """Four hosts, with links of 1 Gbit/s"""
    bare = Runner("TCP alone", have.in_python(TORCH, "tcp", "ring", 4, hosts=True))
    ours = Runner("Roundel", have.roundel(4, hosts=True))
    yield Race("All-reduce, 16 MiB", of_size(16 * MIB), [ours, bare])


def overlap(have: Libraries) -> Iterator[Race]:
    """Two hosts, with links of 1 Gbit/s"""
    job = have.in_python(TORCH, "torch", "roundel", hosts=True)
    parts = "Both", "Backward pass alone", "Communication alone"
    runners = [Runner(name, with_variants(job, {i: ""})) for i, name in enumerate(parts)]
    yield Race("autoencoder", Work(works.TRAIN, counts=(1024, 0)), runners)
    yield Race("autoencoder, with free cores", Work(works.TRAIN, counts=(1, 14)), runners)


def _set_rate(rate: str) -> None:
    limit = f"root tbf rate {rate} burst 1m latency 20ms"
    for host in "1", "2":
        for device in f"qdisc replace dev port{host}", f"-n 10.0.0.{host} qdisc replace dev eth0":
            subprocess.run(f"tc {device} {limit}".split(), check=True)


def encryption(have: Libraries) -> Iterator[Race]:
    """Encryption between two hosts, 16 MiB"""
    runners = [Runner("Clear", have.roundel(hosts=True, ROUNDEL_ENCRYPT="0"))]
    runners += [Runner("Encrypted", have.roundel(hosts=True))]
    for gigabits in 1, 2.5, 5, 10:
        _set_rate(f"{gigabits}gbit")
        yield Race(f"{gigabits} Gbit/s", of_size(16 * MIB), runners)


def _beside_a_socket(have: Libraries, sizes: dict[str, Work]) -> Iterator[Race]:
    bare = Runner("One bare socket", have.in_python(TORCH, "tcp", "ring", hosts=True))
    ours = Runner("Roundel", have.roundel(hosts=True))
    for name, work in sizes.items():
        yield Race(name, work, [bare._replace(work=work.as_one_buffer()), ours])


def distance(have: Libraries) -> Iterator[Race]:
    """Two hosts, 1 Gbit/s and a round trip of 50 ms"""
    sizes = {in_words(each): of_size(each) for each in LARGE}
    yield from _beside_a_socket(have, sizes | {"resnet50": MODELS["resnet50"]})


def capped(have: Libraries) -> Iterator[Race]:
    """Two hosts, 1 Gbit/s and 250 Mbit/s for each flow"""
    yield from _beside_a_socket(have, {"16 MiB": of_size(16 * MIB)})


ON_ONE_HOST = [
    shm,
    models,
    tcp,
    encryption_on_loopback,
    crowded,
    halves,
    collectives,
    defaults,
    pytorch,
    many,
    blocking,
    backend,
    tensorflow,
    keras_step,
    jax,
    one_line,
    drift,
    idle,
    timeline,
]
# Each with the script that makes its hosts, and that script's arguments.
ON_LIMITED_LINKS: dict[Callable[[Libraries], Iterator[Race]], str] = {
    limited: "limited",
    overlap: "limited",
    encryption: "limited",
    distance: "distant {bin}/long_link 25 inf",
    capped: "distant {bin}/long_link 0.1 250",
}
SECTIONS: dict[str, Callable[[Libraries], Iterator[Race]]] = {
    each.__name__: each for each in [*ON_ONE_HOST, *ON_LIMITED_LINKS]
}

"""The custom calls for CUDA, on the double, for which XLA cannot compile. TensorFlow traces each
function, and these tests then do with its custom calls what XLA's runtime does: look the target up
in the registry, and call it with a stream, a list of buffers, the text and a status."""

import ctypes
import os
from ctypes import byref, c_size_t, c_void_p

import numpy as np
import pytest
import tensorflow as tf
from roundel import rank, size
from samples import assert_equal, everyones, own
from tensorflow_gpu_setup import ALLOCATIONS, HOST_WAITS, ORDINAL, double

# isort: split
import roundel.tensorflow as hvd
from roundel.tensorflow import _xla

NON_BLOCKING = 1
ANY_DIRECTION = 4
DELAY_MICROSECONDS = 100_000
# The least that XLA has promised.
XLA_ALIGNMENT = 128

libc = ctypes.CDLL(None)
library = ctypes.CDLL("libtensorflow_cc.so.2", os.RTLD_NOLOAD)
Target = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, ctypes.c_char_p, c_size_t, c_void_p)

guards_order = pytest.mark.xfail(
    "DOUBLE_DROP" in os.environ, reason="dropped", raises=AssertionError, strict=True
)


class String(ctypes.Structure):
    """std::string in libstdc++."""

    _fields_ = (("text", ctypes.c_char_p), ("length", c_size_t), ("room", ctypes.c_char * 16))


class Status(ctypes.Structure):
    """XlaCustomCallStatus, which is an optional string."""

    _fields_ = (("message", String), ("has_failed", ctypes.c_bool))


class CallError(Exception):
    pass


def look_up(name):
    registry = library._ZN3xla24CustomCallTargetRegistry6GlobalEv
    find = library[
        "_ZNK3xla24CustomCallTargetRegistry6LookupERKNSt7__cxx1112basic_stringIcSt11char_traitsIcE"
        "SaIcEEES8_"
    ]
    registry.restype = find.restype = c_void_p
    names = [byref(String(each, len(each))) for each in (name, b"CUDA")]
    address = find(c_void_p(registry()), *names)
    assert address
    return Target(address)


class Buffer:
    def __init__(self, spec):
        self.spec = spec
        self.bytes = c_size_t(spec.shape.num_elements() * spec.dtype.size)
        self.block = c_void_p()
        assert double.cudaMalloc(byref(self.block), c_size_t(self.bytes.value + XLA_ALIGNMENT)) == 0
        self.address = c_void_p(self.block.value + XLA_ALIGNMENT)

    def write(self, value):
        array = np.ascontiguousarray(value, self.spec.dtype.as_numpy_dtype)
        double.cudaMemcpy(self.address, c_void_p(array.ctypes.data), self.bytes, ANY_DIRECTION)
        return self

    def read(self):
        array = np.empty(self.spec.shape, self.spec.dtype.as_numpy_dtype)
        double.cudaMemcpy(c_void_p(array.ctypes.data), self.address, self.bytes, ANY_DIRECTION)
        return array

    def copy_from(self, other, stream):
        double.cudaMemcpyAsync(self.address, other.address, self.bytes, ANY_DIRECTION, stream)


class Call:
    def __init__(self, op, stream):
        self.stream = stream
        self.target = look_up(op.get_attr("call_target_name"))
        self.text = op.get_attr("backend_config")
        self.operands = [Buffer(each) for each in op.inputs]
        self.results = [Buffer(each) for each in op.outputs]

    def start(self):
        addresses = [each.address for each in (*self.operands, *self.results)]
        status = Status()
        # The text that XLA gives need not end in a zero byte.
        self.target(
            self.stream,
            (c_void_p * len(addresses))(*addresses),
            self.text + b"999",
            len(self.text),
            byref(status),
        )
        if status.has_failed:
            raise CallError(status.message.text.decode())

    def run(self, *values):
        sources = [Buffer(each.spec).write(value) for each, value in zip(self.operands, values)]
        double.cudaLaunchHostFunc(self.stream, libc.usleep, c_void_p(DELAY_MICROSECONDS))
        for operand, source in zip(self.operands, sources):
            operand.copy_from(source, self.stream)
        self.start()
        double.cudaStreamSynchronize(self.stream)
        return [each.read() for each in self.results[:2]]


@pytest.fixture(scope="module")
def stream():
    made = c_void_p()
    double.cudaSetDevice(ORDINAL)
    double.cudaStreamCreateWithFlags(byref(made), NON_BLOCKING)
    # It sets up NCCL.
    [call] = calls_in(hvd.allreduce, made, own(3))
    call.run(own(3))
    return made


def calls_in(function, stream, *arguments):
    traced = tf.function(function, jit_compile=True).get_concrete_function(
        *map(tf.constant, arguments)
    )
    return [
        Call(op, stream) for op in traced.graph.get_operations() if op.type == "XlaCustomCallV2"
    ]


SHAPE = (12, 5)
KINDS = {
    "allreduce": (lambda xs: hvd.grouped_allreduce(xs, op=hvd.Sum), lambda xs: xs.sum(0)),
    "broadcast": (lambda xs: hvd.broadcast(xs[0], 1), lambda xs: xs[1]),
    "allgather": (hvd.grouped_allgather, np.concatenate),
    "reducescatter": (
        lambda xs: hvd.grouped_reducescatter(xs, op=hvd.Sum),
        lambda xs: np.array_split(xs.sum(0), size())[rank()],
    ),
}


@guards_order
@pytest.mark.parametrize("kind", KINDS)
def test_a_collective_takes_its_place_on_the_stream(kind, stream):
    """The stream stands still until the call has returned, so a call that waited would hang."""
    collective, expected = KINDS[kind]
    [call] = calls_in(lambda *xs: collective(list(xs)), stream, own(SHAPE), own(SHAPE))
    count = len(call.operands) - 1
    gate = ctypes.create_string_buffer(64)
    libc.sem_init(gate, 0, 0)
    found, wanted, counts = [], [], set()

    for turn in range(3):
        seeds = range(turn * count, (turn + 1) * count)
        sources = [Buffer(call.operands[0].spec).write(own(SHAPE, seed=seed)) for seed in seeds]
        copies = [Buffer(each.spec) for each in call.results[: count + 1]]
        double.cudaLaunchHostFunc(stream, libc.sem_wait, gate)
        double.cudaLaunchHostFunc(stream, libc.usleep, c_void_p(DELAY_MICROSECONDS))
        for operand, source in zip(call.operands, sources):
            operand.copy_from(source, stream)

        before = np.array([double.double_count(each) for each in (HOST_WAITS, ALLOCATIONS)])
        call.start()
        counts |= {*([double.double_count(each) for each in (HOST_WAITS, ALLOCATIONS)] - before)}

        for copy, result in zip(copies, call.results):
            copy.copy_from(result, stream)
        # XLA may reuse the operands at once.
        for operand in call.operands:
            double.cudaMemsetAsync(operand.address, 0xFF, operand.bytes, stream)
        libc.sem_post(gate)
        double.cudaDeviceSynchronize()
        found += [each.read() for each in copies]
        wanted += [*(expected(everyones(SHAPE, seed=seed)) for seed in seeds), 0]

    for each, other in zip(found, wanted):
        assert_equal(each, other)
    assert counts == {0}


def test_tensors_are_packed_in_xlas_own_buffer(stream):
    [call] = calls_in(lambda *xs: hvd.grouped_allreduce(list(xs)), stream, own(5), own(7))
    workspace = call.results[-1]
    untouched = workspace.read()[:1024].copy()
    call.run(own(5), own(7))
    assert workspace.spec.shape == _xla.WORKSPACE.shape
    assert not np.array_equal(workspace.read()[:1024], untouched)


def test_a_mismatch_fails_the_call(stream):
    [call] = calls_in(lambda x: hvd.allreduce(x, name="uneven"), stream, own(3 + rank()))
    with pytest.raises(CallError, match=r"uneven.*shape"):
        call.run(own(3 + rank()))


def test_a_ranks_place(stream):
    [call] = calls_in(hvd.rank_op, stream)
    facts, token = call.run(0)
    assert_equal(facts, [rank(), rank(), size(), rank(), size()])
    assert token == 0
    with pytest.raises(CallError, match="99"):
        call.run(99)


def test_replicas_that_differ_fail_the_check(stream):
    weights = tf.Variable(own(7), name="weights")

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(weights**2)
        return hvd.DistributedGradientTape(tape).gradient(loss, weights)

    turn, compare, _ = calls_in(step, stream)
    key = int(turn.text)
    alike = np.arange(compare.operands[1].spec.shape[0], dtype=np.float32)
    # As in drift_header.
    header = [key, 0, 0, len(alike) - 256, 1, 0]

    assert turn.run(key) == [0, 0]
    assert compare.run(header, alike) == [0, 0]
    assert turn.run(key) == [1, 0]
    header[1] = 1
    with pytest.raises(CallError, match="weights"):
        compare.run(header, alike + rank())


def test_tensorflow_asks_for_the_signature_that_the_targets_have():
    with tf.device("CPU:0"):
        function = tf.function(lambda x: hvd.allreduce(x), jit_compile=True)
        text = function.experimental_get_compiler_ir(tf.zeros(3))(stage="hlo")
    assert "api_version=API_VERSION_STATUS_RETURNING_UNIFIED" in text
    assert "custom_call_has_side_effect=true" in text

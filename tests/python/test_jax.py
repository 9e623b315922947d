"""roundel.jax: the collectives under each transformation, and the Optax transformation."""

import contextlib
import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import roundel.jax as hvd
from roundel import rank, size
from samples import (
    assert_close,
    assert_descended_by_lopsided,
    assert_equal,
    assert_same_bits_everywhere,
    lopsided,
)

pytestmark = pytest.mark.jax
Failure = jax.errors.JaxRuntimeError


def everyones(shape, dtype="float32"):
    """Indexed by rank."""
    return np.random.default_rng(shape).integers(1, 9, (size(), *shape)).astype(dtype)


def share_of(rows, member):
    return np.array_split(np.arange(rows), size())[member]


# Each with what one process gives a member from all members' arrays.
COLLECTIVES = {
    "sum": (functools.partial(hvd.allreduce, op=hvd.Sum), lambda x, _: x.sum(0)),
    "average": (functools.partial(hvd.allreduce, prescale_factor=2), lambda x, _: 2 * x.mean(0)),
    "broadcast": (lambda x: hvd.broadcast(x, 1), lambda x, _: x[1]),
    "allgather": (hvd.allgather, lambda x, _: x.reshape(-1, *x.shape[2:])),
    "reducescatter": (
        lambda x: hvd.reducescatter(x[1:]),
        lambda x, i: x[:, 1:].mean(0)[share_of(x.shape[1] - 1, i)],
    ),
    "alltoall": (hvd.alltoall, lambda x, i: x[:, share_of(x.shape[1], i)].reshape(x.shape[1:])),
}
each_collective = pytest.mark.parametrize("call, alone", COLLECTIVES.values(), ids=COLLECTIVES)


def operations_in(function):
    jax.effects_barrier()
    before = hvd.counters()["operations"]
    function()
    jax.effects_barrier()
    return hvd.counters()["operations"] - before


@each_collective
def test_eagerly_and_under_jit_and_vmap(call, alone):
    x = everyones((2 * size(), 5, 3))
    assert_close(call(x[rank()]), alone(x, rank()))
    # The ranks have the batch on different axes.
    axis = rank() % 3
    mapped = jax.jit(jax.vmap(call, axis, 2))(np.moveaxis(x[rank()], 2, axis))
    assert_close(mapped, alone(x, rank()))


@each_collective
def test_derivatives_are_those_of_the_sum_of_all_losses(call, alone):
    x = everyones((2 * size(), 2))

    def loss(result, member):
        return jnp.sin(result * (1 + member) / 7).sum()

    def total(all_x):
        return sum(loss(alone(all_x, each), each) for each in range(size()))

    found = jax.jit(jax.grad(lambda own: loss(call(own), rank())))(x[rank()])
    assert_close(found, jax.jit(jax.grad(total))(x)[rank()])
    assert_close(
        jax.jit(lambda *a: jax.jvp(call, *a)[1])((x[rank()],), (x[rank()] ** 2,)),
        alone(x**2, rank()),
        1e-4,
    )


def test_a_pytree_of_any_dtypes_is_one_group():
    dtypes = "int8", "uint32", "bfloat16", "float16", "complex64", "bool"
    wholes = {each: everyones((3,), jnp.dtype(each)) for each in dtypes}
    wholes |= {"nested": [everyones(()), everyones((0, 2))]}
    found = jax.jit(functools.partial(hvd.allreduce, op=hvd.Sum))(
        jax.tree.map(lambda x: x[rank()], wholes)
    )
    for own, whole in zip(jax.tree.leaves(found), jax.tree.leaves(wholes)):
        assert own.dtype == whole.dtype
        np.testing.assert_array_equal(own, whole.sum(0).astype(whole.dtype))
    assert hvd.allreduce({}) == {}

    many = [jnp.full(10, rank() + each, jnp.float32) for each in range(50)]
    before = hvd.counters()["batches"]
    assert_equal(hvd.allreduce(many, op=hvd.Max), [[size() - 1 + each] * 10 for each in range(50)])
    assert hvd.counters()["batches"] == before + 1


def test_a_donated_array_is_reduced_where_it_is():
    x = jnp.arange(1000.0) * (1 + rank())
    address = x.unsafe_buffer_pointer()
    compiled = jax.jit(hvd.allreduce, donate_argnums=0).lower(x).compile()
    assert " copy(" not in "".join(
        each for each in compiled.as_text().splitlines() if "[1000]" in each
    )
    found = compiled(x)
    assert found.unsafe_buffer_pointer() == address
    assert_close(found, np.arange(1000.0) * (1 + size()) / 2)


def test_compression():
    x = everyones((100,)) / 7
    found = hvd.allreduce(x[rank()], compression=hvd.Compression.bf16)
    assert 1e-5 < abs(found - x.mean(0)).max() < 1e-2
    narrow, context = hvd.Compression.fp16.compress(found)
    assert narrow.dtype == jnp.float16
    assert_close(hvd.Compression.fp16.decompress(narrow, context), found, 1e-3)


def test_in_loops_and_branches():
    total = size() * (size() + 1) / 2

    def add(x):
        return hvd.allreduce(x, op=hvd.Sum)

    @jax.jit
    def run(x):
        _, sums = jax.lax.scan(lambda carry, i: (carry, add(carry * i)), x, jnp.arange(3.0))
        # The loop ends on all ranks at once, since its condition is a collective.
        turns = jax.lax.while_loop(lambda i: add(i * x) < 4 * total, lambda i: i + 1, 0.0)
        return sums, turns, jax.lax.cond(turns == 4, add, lambda own: hvd.broadcast(own, 0), x)

    sums, turns, chosen = run(1.0 + rank())
    assert (sums.tolist(), turns, chosen) == ([0, total, 2 * total], 4, total)


def test_the_gradient_of_a_scan():
    x = everyones((3,)) / 9

    def loss(own, mean):
        return jax.lax.scan(lambda carry, _: (jnp.tanh(own * mean(carry)), None), own, length=3)[
            0
        ].sum()

    expected = jax.grad(loss)(x, lambda each: each.mean(0))
    assert_close(jax.grad(loss)(x[rank()], hvd.allreduce), expected[rank()])


def test_none_is_dropped_repeated_or_moved():
    @jax.jit
    def unused(x):
        first, second = hvd.allreduce(x, name="same"), hvd.allreduce(x, name="same")
        hvd.barrier()
        return first + second if rank() == 0 else x

    assert operations_in(lambda: unused(1.0)) == 3

    @jax.jit
    def independent(x):
        """On odd ranks the first waits for a long computation, and on the others the second."""
        inputs = [(x @ x @ x).sum(), x[0, 0]][:: 1 if rank() % 2 else -1]
        return [hvd.allreduce(each, name=name) for each, name in zip(inputs, "ab")][::-1]

    assert_same_bits_everywhere(independent(jnp.ones((200, 200))))

    def remat(x):
        return jax.checkpoint(lambda own: jnp.sin(hvd.allreduce(jnp.sin(own))))(x)

    assert operations_in(lambda: jax.jit(jax.grad(remat))(1.0)) == 2
    assert_close(jax.grad(remat)(1.0), np.cos(np.sin(1)) * np.cos(1))


def test_functions_that_run_in_the_background_keep_their_order():
    slow = jax.jit(lambda x: hvd.allreduce((x @ x @ x).mean(), name="same", op=hvd.Sum))
    quick = jax.jit(lambda x: hvd.allreduce(x, name="same", op=hvd.Sum))
    results = [slow(jnp.ones((1 + 299 * (rank() % 2),) * 2)), quick(1.0)]
    assert results[1] == size() != results[0]


def test_a_process_set(ends):
    if ends.included():
        found = jax.jit(functools.partial(hvd.allgather, process_set=ends))(jnp.full(1, rank()))
        assert found.tolist() == [0, size() - 1]


@contextlib.contextmanager
def failure(pattern):
    """Expects one, and then clears it as the manual says."""
    with pytest.raises(Failure, match=pattern):
        yield
        jax.effects_barrier()
    with contextlib.suppress(Failure):
        hvd.barrier()


def test_a_mismatch_names_the_leaf_and_the_rank_and_the_job_goes_on():
    tree = {"bias": jnp.ones(2), "kernel": jnp.ones(3 + (rank() == 1))}
    for call in hvd.allreduce, jax.jit(hvd.allreduce):
        with failure(r"(?s)rank 1 .*\[4\].*\['kernel'\]"):
            call(tree)
        assert hvd.allreduce(1, op=hvd.Sum) == size()


def test_bad_arguments_are_refused_at_the_call():
    with pytest.raises(ValueError, match="is a scalar"):
        hvd.allgather(1.0)
    with pytest.raises(ValueError, match="cannot be dealt evenly"):
        hvd.alltoall(jnp.ones(size() + 1))
    with pytest.raises(TypeError, match="float8"):
        hvd.allreduce(jnp.ones(1, jnp.float8_e4m3fn))
    with pytest.raises(ValueError, match="does not fit int32"):
        hvd.allreduce(np.int64(3e9))
    with pytest.raises(ValueError, match="cannot be in a compiled function"):
        jax.jit(hvd.join)()
    with pytest.raises(NotImplementedError, match="only for Sum and Average"):
        jax.grad(lambda x: hvd.allreduce(x, op=hvd.Max))(1.0)


def test_broadcast_parameters_takes_any_leaves():
    def tree_of(member):
        arrays = jnp.arange(3, dtype=jnp.bfloat16) + member, np.float64([member]), jnp.int32(member)
        return {
            "arrays": arrays,
            "key": jax.random.key(member),
            "epoch": member,
            "name": f"{member}",
        }

    found, expected = hvd.broadcast_parameters(tree_of(rank()), 1), tree_of(1)
    for own, its in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert type(own) is type(its) and np.all(own == its)
        assert getattr(own, "dtype", None) == getattr(its, "dtype", None)


def test_broadcast_parameters_gives_the_roots_dtypes_and_needs_only_its_structure():
    own = {"step": jnp.int32(7), "w": jnp.ones(2, jnp.bfloat16)}
    found = hvd.broadcast_parameters(own if rank() == 0 else {"step": 0, "w": jnp.float16([0, 0])})
    assert (found["step"], found["w"].tolist(), found["w"].dtype) == (7, [1, 1], jnp.bfloat16)
    with (
        pytest.raises(ValueError, match=r"differ in .*'a'") if rank() else contextlib.nullcontext()
    ):
        hvd.broadcast_parameters({"b" if rank() else "a": jnp.ones(1)})


def test_ranks_that_run_out_of_steps_join():
    step = jax.jit(functools.partial(hvd.allreduce, op=hvd.Sum))
    sums = [step(1.0) for _ in range(rank() + 1)]
    assert hvd.join() == size() - 1
    assert sums == [size() - each for each in range(rank() + 1)]


# Optax


def new_params(seed):
    random = np.random.default_rng(seed)
    shapes = (5, 8), (8,), (8, 8), (8,), (8, 2), ()
    return {f"w{i}": jnp.float32(random.normal(size=each) / 2) for i, each in enumerate(shapes)}


def loss_of(params, x):
    w = list(params.values())
    return jnp.mean(
        (jnp.tanh(jnp.tanh(x @ w[0] + w[1]) @ w[2] + w[3]) @ w[4] + w[5] - x[..., :2]) ** 2
    )


def trainer(optimizer):
    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params, state, x):
        updates, state = optimizer.update(jax.grad(loss_of)(params, x), state, params)
        return optax.apply_updates(params, updates), state

    return step


def train(optimizer, params, batches, between=lambda params: params):
    step, state = trainer(optimizer), optimizer.init(params)
    for each in batches:
        params, state = step(between(params), state, each)
    jax.effects_barrier()
    return params


BATCHES = np.random.default_rng(0).normal(size=(6, 12, 5)).astype(np.float32)


def clipped_adam():
    return optax.chain(optax.clip_by_global_norm(0.1), optax.adamw(0.01))


def test_a_transformation_that_is_chained_before_the_reduction_is_refused():
    params, clip = {"w": jnp.ones(2)}, optax.clip_by_global_norm(1.0)
    ours = hvd.DistributedOptimizer(optax.sgd(0.1))
    for wrong in (
        optax.chain(clip, ours),
        optax.chain(clip, optax.chain(ours)),
        optax.named_chain(("clip", clip), ("ours", ours)),
    ):
        with pytest.raises(ValueError, match=r"write hvd.DistributedOptimizer\(optax.chain"):
            jax.jit(wrong.update)(params, wrong.init(params), params)
    right = optax.chain(ours, clip)
    jax.eval_shape(right.update, params, right.init(params), params)


@pytest.mark.parametrize("around", [lambda each: each, lambda each: optax.MultiSteps(each, 2)])
def test_optax_trains_as_one_process_does(around):
    params = hvd.broadcast_parameters(new_params(rank()))
    found = train(
        hvd.DistributedOptimizer(around(clipped_adam())), params, BATCHES[:, rank() :: size()]
    )
    expected = train(around(clipped_adam()), new_params(0), BATCHES)
    for name, start in new_params(0).items():
        assert_close(found[name], expected[name])
        assert abs(expected[name] - start).max() > 1e-3, "it has not trained"
    assert_same_bits_everywhere(found.values())


def test_parameters_that_were_never_broadcast_or_drift_are_named():
    optimizer = hvd.DistributedOptimizer(optax.sgd(0.1))
    with failure(r"'params\['w0'\]' on rank \d differs from rank \d's"):
        train(optimizer, new_params(rank()), BATCHES[:1])

    def spoil(params):
        return params | {"w3": params["w3"] + 0.01 * (rank() == 2)}

    with failure(r"' on rank 2 differs from rank 0's"):
        train(hvd.DistributedOptimizer(optax.sgd(0.1)), new_params(0), BATCHES, spoil)
    with pytest.raises(ValueError, match=r"give update\(\) the parameters"):
        optimizer.update(new_params(0), optimizer.init(new_params(0)))


def test_an_ensemble_under_vmap():
    optimizer = hvd.DistributedOptimizer(optax.sgd(1.0))
    params, gradients = {"w": jnp.ones((4, 3))}, {"w": jnp.ones((4, 3)) * rank()}
    updates, _ = jax.vmap(optimizer.update)(gradients, optimizer.init(params), params)
    assert_close(updates["w"], np.full((4, 3), -(size() - 1) / 2))


def test_it_imports_no_other_framework():
    assert not {"tensorflow", "torch"} & sys.modules.keys()


def test_the_optimizer_carries_the_rounding_error_of_int8():
    optimizer = hvd.DistributedOptimizer(optax.sgd(1.0), compression=hvd.Compression.int8)
    weights = jnp.zeros(200)
    state = optimizer.init(weights)
    step = jax.jit(lambda w: w + optimizer.update(jnp.asarray(lopsided(rank())), state, w)[0])
    for _ in range(40):
        weights = step(weights)
    assert_descended_by_lopsided(weights, 40)


def test_a_function_that_was_compiled_ahead_of_time_runs_again_and_again():
    compiled = jax.jit(hvd.allreduce).lower(jnp.zeros(3)).compile()
    for x in everyones((3,)), everyones((3,)) + 1, everyones((3,)) * 2:
        assert_close(compiled(x[rank()]), x.mean(0))

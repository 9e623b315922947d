"""Runs the JAX suites of tests/python on three ranks, and whole programs."""

import pytest
from harness import ROUNDEL, run
from pythons import VARIABLES, python_with, run_suites

pytestmark = pytest.mark.unsanitized
each_jax = pytest.mark.parametrize(
    "jax", ["jax-newest", pytest.param("jax-oldest", marks=pytest.mark.full)]
)


@pytest.mark.long
@each_jax
def test_the_suite(jax):
    run_suites([python_with(jax)], "jax")


@pytest.mark.long
@pytest.mark.parametrize(
    "size, markers",
    [
        pytest.param(3, "not slow_keras", id="quick"),
        pytest.param(3, "slow_keras and not one_line", marks=pytest.mark.full, id="by_hand"),
        pytest.param(3, "slow_keras and one_line", marks=pytest.mark.full, id="one_line"),
        pytest.param(2, "two_ranks", marks=pytest.mark.full, id="two_ranks"),
    ],
)
def test_keras(size, markers):
    python = [python_with("jax-newest")]
    # It leaves XLA's own passes as they are.
    quicker = "--xla_backend_optimization_level=0"
    run_suites(python, f"keras_on_jax and {markers}", size, KERAS_BACKEND="jax", XLA_FLAGS=quicker)


LEAVING = """import os, jax, roundel.jax as hvd
hvd.init()
step = jax.jit(hvd.allreduce)
step(1.0).block_until_ready()
if hvd.rank() == 1:
    os._exit(0)
try:
    step(1.0).block_until_ready()
except jax.errors.JaxRuntimeError as error:
    print("caught", error)
"""


@each_jax
def test_a_lost_rank_is_an_exception_that_names_it(jax):
    result = run(ROUNDEL, "run", "-np", 3, python_with(jax), "-c", LEAVING, **VARIABLES)
    caught = [each for each in result.stdout.splitlines() if "caught" in each]
    assert len(caught) == 2 and all("rank 1" in each for each in caught), result


UNREAD = """import jax, jax.numpy as jnp, roundel.jax as hvd
hvd.init()
step = jax.jit(lambda x: hvd.allreduce(jnp.tanh(x @ x)))
x = jnp.ones((500, 500))
for _ in range(10):
    x = step(x)
"""


@pytest.mark.full
@each_jax
def test_a_program_may_end_while_its_steps_still_run(jax):
    result = run(ROUNDEL, "run", "-np", 3, python_with(jax), "-c", UNREAD, **VARIABLES)
    assert (result.returncode, result.stderr) == (0, "")

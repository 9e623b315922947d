"""A call that was written for Horovod means the same here."""

import configparser
import importlib
import importlib.util
import inspect
from pathlib import Path

import pytest

pytestmark = [pytest.mark.tensorflow, pytest.mark.torch]

# An environment has one framework.
FRAMEWORK = "torch" if importlib.util.find_spec("torch") else "tensorflow"
PACKAGES = [FRAMEWORK, *["keras"] * bool(importlib.util.find_spec("keras"))]
hvd = importlib.import_module(f"roundel.{FRAMEWORK}")

HOROVOD = configparser.ConfigParser(delimiters=":")
HOROVOD.optionxform = str
HOROVOD.read(Path(__file__).with_name("horovod_signatures.ini"))
MODULES = [each for each in HOROVOD.sections() if each.partition(".")[0] in PACKAGES]

WITHOUT_ARGUMENTS = """is_initialized size local_size cross_size rank local_rank cross_rank
is_homogeneous mpi_threads_supported mpi_enabled mpi_built gloo_enabled gloo_built nccl_built
ddl_built ccl_built cuda_built rocm_built"""


def spell(parameter):
    default = parameter.default
    if default is parameter.empty:
        return parameter.name
    special = {id(hvd.global_process_set): "ALL", id(hvd.Compression.none): "NONE"}
    value = default.value if isinstance(default, type(hvd.Sum)) else default
    return f"{parameter.name}={special.get(id(default), repr(value))}"


@pytest.mark.parametrize("module, name", [(m, name) for m in MODULES for name in HOROVOD[m]])
def test_parameters_and_defaults(module, name):
    function = getattr(importlib.import_module(f"roundel.{module}"), name)
    parameters = inspect.signature(function).parameters.values()
    found = [spell(each) for each in parameters if each.kind is not each.KEYWORD_ONLY]
    expected = HOROVOD[module][name].split()
    assert found[: len(expected)] == expected
    assert all("=" in further for further in found[len(expected) :])


@pytest.mark.parametrize("module", PACKAGES)
def test_probes(module):
    for name in WITHOUT_ARGUMENTS.split():
        assert isinstance(getattr(importlib.import_module(f"roundel.{module}"), name)(), int)

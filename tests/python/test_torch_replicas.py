"""Making PyTorch's replicas alike, and noticing when they are not."""

import copy
import pickle

import pytest
import roundel.torch as hvd
import torch
from roundel import rank, size
from samples import assert_same_bits_everywhere
from torch import nn
from torch_models import Net, own_loss, train, weights

pytestmark = pytest.mark.torch


def distributed(model, kind=torch.optim.SGD, rate=0.1, **options):
    return hvd.DistributedOptimizer(
        kind(model.parameters(), rate, **options), model.named_parameters()
    )


def test_a_forgotten_broadcast_is_refused_before_any_weight_moves():
    model = Net(rank() // 2)
    before = weights(model)
    words = r"first step, 'table.weight.*' on rank 2 differs from rank 0's.*broadcast_parameters"
    with pytest.raises(hvd.MismatchError, match=words):
        train(model, distributed(model), own_loss, 1)
    assert all((old == new).all() for old, new in zip(before, weights(model)))


def test_a_frozen_layer_that_only_one_rank_has_loaded_is_refused():
    model = Net()
    model.hidden.requires_grad_(False).bias[3] += rank() == 0
    with pytest.raises(hvd.MismatchError, match=r"'hidden.bias.*' on ranks 1, 2"):
        train(model, distributed(model), own_loss, 1)


def test_optimizer_state_that_only_one_rank_has_loaded_is_refused():
    model = Net()
    optimizer = distributed(model, momentum=0.5)
    if rank() == 0:
        optimizer.state[model.last.bias]["momentum_buffer"] = torch.ones(2)
    with pytest.raises(hvd.MismatchError, match=r"last.bias.*momentum_buffer"):
        train(model, optimizer, own_loss, 1)


@pytest.mark.parametrize(
    "key, value", [("lr", 0.05), ("lr", torch.tensor(0.25)), ("betas", (0.5, 0.999))], ids=str
)
def test_a_setting_that_one_rank_changes_is_named_at_once(key, value):
    model = Net()
    optimizer = distributed(model, torch.optim.Adam)
    train(model, optimizer, own_loss, 2)
    if rank() == 1:
        optimizer.param_groups[0][key] = value
    with pytest.raises(hvd.MismatchError, match=rf"step 3, param_groups\[0\]\['{key}'\].* rank 1"):
        train(model, optimizer, own_loss, 1)


@pytest.mark.parametrize("op", [hvd.Average, hvd.Adasum])
def test_one_element_that_differs_is_found_within_a_rotation(op):
    model = nn.ParameterList([torch.ones(shape) for shape in [(3,)] * 6 + [(3000, 5), ()]])
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters(), op=op)
    optimizer.step()
    model[6].data[-1, 2] += 1e-3 * (rank() == 2)
    with pytest.raises(hvd.MismatchError, match=r"'6.*' on rank 2 differs"):
        for _ in range(256):
            optimizer.step()


def test_a_difference_in_rounding_is_repaired():
    model = Net()
    optimizer = distributed(model)
    train(model, optimizer, own_loss, 1)
    if rank() == 1:
        model.last.weight.data = model.last.weight.data.nextafter(torch.tensor(9.0))
    train(model, optimizer, own_loss, 3)
    assert_same_bits_everywhere(weights(model))


def test_a_forgotten_broadcast_after_join_is_refused():
    model = Net()
    optimizer = distributed(model)
    train(model, optimizer, own_loss, 1 + rank())
    hvd.join()
    with pytest.raises(hvd.MismatchError, match=r"after join\(\)"):
        train(model, optimizer, own_loss, 1)


def test_another_model_on_one_rank_changes_no_name():
    if rank() == 0:
        distributed(nn.ModuleDict({"probe": nn.Linear(1, 1)}))
    model = Net()
    train(model, distributed(model), own_loss)
    assert_same_bits_everywhere(weights(model))


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda it: pickle.loads(pickle.dumps(it)),
        lambda it: type(it)(Net().parameters(), 0.1),
    ],
    ids=["copy", "pickle", "class"],
)
def test_a_plain_copy_of_a_distributed_optimizer_steps_only_once_it_is_distributed_again(duplicate):
    twin = duplicate(distributed(Net()))
    with pytest.raises(ValueError, match="plain copy"):
        twin.step()
    hvd.DistributedOptimizer(twin).step()


def test_a_lazy_module_that_has_not_run_is_named():
    with pytest.raises(ValueError, match="run the model once"):
        distributed(nn.LazyLinear(2))


class Mixed(torch.optim.Optimizer):
    """Its state has other dtypes than its weights, and its state_dict() has a further key."""

    def __init__(self, parameters, rate):
        super().__init__(parameters, {"lr": rate})
        self.epoch = rank()

    def fill(self):
        for each in self.param_groups[0]["params"]:
            self.state[each] = {
                "master": torch.full(each.shape, 1 + 2**-20),
                "count": torch.tensor(2**40 + 1),
                "history": [torch.tensor([3], dtype=torch.uint8), None],
                "mode": "warm",
            }

    def state_dict(self):
        return super().state_dict() | {"epoch": self.epoch}

    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict)
        self.epoch = state_dict["epoch"]


def assert_filled(optimizer, model):
    expected = Mixed(model.parameters(), 1)
    expected.fill()
    for each in model.parameters():
        found, wanted = dict(optimizer.state[each]), expected.state[each]
        assert found.pop("mode") == wanted.pop("mode")
        torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def test_a_broadcast_keeps_dtypes_and_the_objects_that_the_program_holds():
    model = nn.Linear(2, 2).bfloat16()
    rate = torch.tensor(1.0 + rank())
    optimizer = distributed(model, Mixed, rate)
    groups, [group], state = optimizer.param_groups, optimizer.param_groups, optimizer.state
    if rank() == 1:
        optimizer.fill()
    hvd.broadcast_optimizer_state(optimizer, 1)
    assert_filled(optimizer, model)
    assert optimizer.param_groups is groups and groups[0] is group and optimizer.state is state
    assert group["lr"] is rate and (rate, optimizer.epoch) == (2, 1)


def test_an_elastic_state_keeps_them_too():
    model = nn.Linear(2, 2).bfloat16()
    optimizer = Mixed(model.parameters(), 0.5)
    [group] = optimizer.param_groups
    optimizer.fill()
    state = hvd.elastic.TorchState(model, optimizer)
    group["lr"] = 9
    state.restore()
    assert_filled(optimizer, model)
    assert optimizer.param_groups[0] is group and group["lr"] == 0.5


class Wrapping(torch.optim.Optimizer):
    def __init__(self, inner):
        super().__init__(inner.param_groups, inner.defaults)
        self.inner, self.param_groups = inner, inner.param_groups

    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict)
        self.inner.param_groups = self.param_groups


class Delegating(torch.optim.Optimizer):
    def __init__(self, inner):
        self.inner, self.param_groups, self.state = inner, inner.param_groups, inner.state
        self.state_dict, self.load_state_dict = inner.state_dict, inner.load_state_dict


@pytest.mark.parametrize("wrapper", [Wrapping, Delegating])
@pytest.mark.parametrize("given", ["outer", "inner"])
def test_a_wrapping_optimizer_still_shares_its_groups(wrapper, given):
    model = nn.Linear(2, 2)
    inner = Mixed(model.parameters(), 1.0 + rank())
    outer = wrapper(inner)
    if rank() == 0:
        inner.fill()
    hvd.broadcast_optimizer_state(outer if given == "outer" else inner, 0)
    assert_filled(inner, model)
    outer.param_groups[0]["lr"] /= 4
    assert inner.param_groups[0]["lr"] == 0.25


class Counting(nn.Linear):
    def __init__(self, extra):
        super().__init__(2, 2)
        self.extra, self.count = extra, rank()

    def get_extra_state(self):
        return {"count": self.count} if self.extra is dict else torch.full([1 + self.count], 1)

    def set_extra_state(self, state):
        self.count = state["count"] if self.extra is dict else len(state) - 1


@pytest.mark.parametrize("extra", [dict, torch.Tensor])
def test_extra_state_reaches_its_module(extra):
    model, twin = (nn.Sequential(nn.Linear(2, 2), Counting(extra)) for _ in range(2))
    hvd.broadcast_parameters(model.state_dict(), size() - 1)
    assert (model[1].count, twin[1].count) == (size() - 1, rank())
    assert_same_bits_everywhere(weights(model))

    hvd.elastic.TorchState(twin).sync()
    assert twin[1].count == 0


def test_other_objects_in_a_dict_are_replaced_and_what_cannot_be_is_named():
    stored = {"epoch": rank(), "best": torch.tensor(rank())}
    hvd.broadcast_parameters(stored, 1)
    assert stored == {"epoch": 1, "best": 1}

    part = {"_extra_state": rank() == 1}
    if rank() == 1:
        with pytest.raises(ValueError, match=r"'_extra_state' differs.*whole state_dict"):
            hvd.broadcast_parameters(part, 0)
    else:
        hvd.broadcast_parameters(part, 0)

"""Keras 3 on its torch backend."""

import numpy as np
import pytest
import roundel
import roundel.keras as hvd
import torch
from keras_models import (
    BATCH,
    adam,
    assert_matches,
    compare,
    examples,
    fit,
    fit_alone,
    keras,
    new_model,
    sgd,
)
from roundel import rank, size
from samples import assert_close, assert_same_bits_everywhere

pytestmark = pytest.mark.keras_on_torch


@pytest.mark.parametrize("optimizer", [sgd, adam, lambda: sgd(global_clipnorm=0.05)])
def test_ranks_match_one_process_with_the_global_batch(optimizer):
    assert keras.backend.backend() == "torch"
    assert_close(*compare(optimizer, True, callbacks=[hvd.callbacks.MetricAverageCallback()]))


def test_two_backward_passes_a_step_match_twice_the_batch():
    distributed = {"backward_passes_per_step": 2, "average_aggregated_gradients": True}
    assert_close(*compare(sgd, True, distributed, 2, [hvd.callbacks.MetricAverageCallback()]))


def test_all_ranks_skip_the_step_at_which_one_overflows():
    model, reference = new_model(), new_model()
    scaled = keras.optimizers.LossScaleOptimizer(hvd.DistributedOptimizer(sgd()), 64)
    model.compile(scaled, "mse")
    reference.compile(sgd(), "mse")
    x, y = examples(5)
    y[3, 1, 0] = 3e38
    fit(model, (x, y))
    fit_alone(reference, (np.delete(x, 3, 0), np.delete(y, 3, 0)))
    assert float(scaled.dynamic_scale.value) == 32
    assert_matches(model, reference)


def test_uneven_loaders_finish_with_the_same_weights():
    x, y = examples(size())
    model, reference = new_model(), new_model()
    model.compile(hvd.DistributedOptimizer(adam()), "mse")
    reference.compile(adam(), "mse")
    own = [torch.from_numpy(each[: 1 + rank(), rank()]).flatten(0, 1) for each in (x, y)]
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*own), BATCH)
    model.fit(loader, epochs=2, verbose=0, callbacks=[hvd.callbacks.DriftCheckCallback()])

    weights = [step <= each for step in range(size()) for each in range(size())]
    fit_alone(reference, (x, y), epochs=2, sample_weight=np.float32(weights).repeat(BATCH))
    assert_matches(model, reference)


def test_warm_up_and_a_saved_model(tmp_path):
    path = roundel.broadcast_object(str(tmp_path / "best.keras"))
    model = new_model()
    model.compile(hvd.DistributedOptimizer(sgd()), "mse")
    callbacks = [
        hvd.callbacks.LearningRateWarmupCallback(0.25, 1),
        hvd.callbacks.BestModelCheckpoint("loss", filepath=path),
    ]
    fit(model, examples(3), callbacks=callbacks)
    roundel.barrier()
    resumed = hvd.load_model(path)
    fit(resumed, examples(3))
    assert float(resumed.optimizer.learning_rate.value) == 0.25
    assert int(resumed.optimizer.iterations.value) == 6
    assert_same_bits_everywhere(resumed.get_weights())


def test_sync_batch_normalization():
    whole = torch.from_numpy(examples(1)[0][0]).requires_grad_()
    part = whole.detach()[rank()].requires_grad_()
    found = hvd.SyncBatchNormalization()(part, training=True)
    expected = keras.layers.BatchNormalization()(whole, training=True)
    (found**3).sum().backward()
    (expected**3).sum().backward()
    assert_close(found.detach(), expected.detach()[rank()], 1e-4)
    assert_close(part.grad, whole.grad[rank()], 1e-4)

"""The callbacks of a distributed model, and the files that it writes."""

import csv
import os

import pytest
import roundel
import roundel.keras as hvd
from keras_models import IS_KERAS_3, IS_ON_TENSORFLOW, keras
from one_process import (
    ROWS,
    arrays,
    assert_same_weights,
    compare_fits,
    fit_seeded,
    pair,
    plain,
    rows,
    validation_rows,
)
from roundel import rank, size

pytestmark = [
    pytest.mark.one_line,
    pytest.mark.keras_on_tensorflow,
    pytest.mark.keras_on_torch,
    pytest.mark.keras_on_jax,
    pytest.mark.skipif(not IS_KERAS_3, reason="distribute() needs Keras 3"),
]
slow = pytest.mark.slow_keras
only_on_tensorflow = pytest.mark.skipif(not IS_ON_TENSORFLOW, reason="it is TensorFlow's")
callbacks = keras.callbacks


@pytest.fixture
def shared_folder(tmp_path):
    yield roundel.broadcast_object(tmp_path)
    roundel.barrier(name="done with the folder")


@slow
def test_callbacks_that_decide_agree_with_one_process():
    def arguments():
        stop = callbacks.EarlyStopping(patience=2, min_delta=0.05, restore_best_weights=True)
        slow_down = callbacks.ReduceLROnPlateau(patience=1, min_delta=0.05)
        return arrays(validation_data=validation_rows(), callbacks=[slow_down, stop])()

    model, _ = compare_fits(arguments, epochs=30)
    assert len(model.history.epoch) < 30
    assert model.history.history["learning_rate"][-1] < 0.2


@slow
def test_a_callback_on_one_rank_stops_all_and_may_predict():
    class Stopping(callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 2:
                assert len(self.model.predict(rows()[0], verbose=0)) == ROWS
                self.model.stop_training = True

    given = iter([[Stopping()] * (rank() == 1), [Stopping()]])
    compare_fits(lambda: arrays(callbacks=next(given))())


@slow
def test_stock_callbacks_write_once(tmp_path, capsys):
    writers = [
        callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"),
        callbacks.CSVLogger(tmp_path / "log.csv"),
        callbacks.BackupAndRestore(tmp_path / "backup", delete_checkpoint=False),
    ]
    model = hvd.distribute(plain(rank()))
    history = model.fit(**arrays()(), epochs=2, callbacks=writers).history
    printed, files = capsys.readouterr().out, sorted(os.listdir(tmp_path))
    if rank() > 0:
        assert (printed, files) == ("", [])
        return
    assert files == ["1.keras", "2.keras", "backup", "log.csv"]
    assert printed.count("Epoch 2/2") == 1
    assert "7/7" in printed
    with open(tmp_path / "log.csv") as file:
        assert [float(each["loss"]) for each in csv.DictReader(file)] == history["loss"]


class Failing(callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise InterruptedError


@slow
def test_a_backup_on_any_ranks_disk_is_resumed_and_then_removed(tmp_path):
    """The first run is one process's, on the disk that the last rank has afterwards."""
    for folder in tmp_path / "reference", *[tmp_path / "own"] * (rank() == size() - 1):
        with pytest.raises(InterruptedError):
            interrupted = [callbacks.BackupAndRestore(folder), Failing()]
            fit_seeded(plain(0), **arrays()(), epochs=4, verbose=0, callbacks=interrupted)

    folders = iter(["own", "reference"])
    model, _ = compare_fits(
        lambda: arrays(callbacks=[callbacks.BackupAndRestore(tmp_path / next(folders))])(), epochs=4
    )
    assert model.history.epoch == [2, 3]
    assert os.listdir(tmp_path) == []


@slow
def test_every_rank_may_save_to_one_path_and_load_at_once(shared_folder):
    model, reference = compare_fits(arrays(), epochs=1)
    for _ in range(3):
        model.save(shared_folder / "model.keras")
        loaded = keras.models.load_model(shared_folder / "model.keras")
        model.save_weights(shared_folder / "model.weights.h5")
        loaded.load_weights(shared_folder / "model.weights.h5")
    assert_same_weights(loaded, reference)
    assert sorted(os.listdir(shared_folder)) == ["model.keras", "model.weights.h5"]
    compare_fits(arrays(), models=(hvd.distribute(loaded), reference), shuffle=False)


@slow
@only_on_tensorflow
def test_an_export_makes_its_folders(tmp_path):
    model, _ = pair()
    model.predict(rows()[0], verbose=0)
    model.export(tmp_path / "new" / "v1.0", verbose=False)
    assert (tmp_path / "new" / "v1.0" / "saved_model.pb").exists()

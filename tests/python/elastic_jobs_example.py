"""Runs the example that the argument names, and kills its rank 0 in the second epoch."""

import runpy
import signal
import sys
from pathlib import Path

import roundel.keras as hvd
from elastic_jobs import signal_self


class Fatal(hvd.elastic.UpdateBatchStateCallback):
    def on_train_batch_begin(self, batch, logs=None):
        if (self.state.epoch, batch) == (1, 25):
            signal_self(signal.SIGKILL, 0)


hvd.elastic.UpdateBatchStateCallback = Fatal
sys.path.append(str(Path(sys.argv[1]).parent))
runpy.run_path(sys.argv[1])

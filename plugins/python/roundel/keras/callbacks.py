"""Callbacks for Model.fit(). Give every rank the same ones, in the same order."""

from .. import _exports
from ._callbacks import (
    BestModelCheckpoint,
    BroadcastGlobalVariablesCallback,
    DriftCheckCallback,
    MetricAverageCallback,
)
from ._local_steps import LocalStepsCallback
from ._schedules import LearningRateScheduleCallback, LearningRateWarmupCallback
from ._timeline import TimelineCallback

__all__ = [
    "BestModelCheckpoint",
    "BroadcastGlobalVariablesCallback",
    "DriftCheckCallback",
    "LearningRateScheduleCallback",
    "LearningRateWarmupCallback",
    "LocalStepsCallback",
    "MetricAverageCallback",
    "TimelineCallback",
]
_exports.set_public_module(__name__)

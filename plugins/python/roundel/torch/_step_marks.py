"""Works out a PyTorch loop's steps and waits for input from the calls that it makes.

A step runs from the first forward call after one optimizer step to the end of the next. Input runs
from the first call of a DataLoader to that forward call. Without a DataLoader it is all the time
since the last step or backward pass, unless the model was validated or saved in it. The rest lies
outside steps.

What a stretch of time was often shows only at its end. So spans are begun in case they turn out
right, and those that do not are dropped, which leaves no mark.
"""

from __future__ import annotations

import enum
import weakref
from typing import Any

import torch

from .._runtime.profiling import INFERRED_INPUT, INPUT, OTHER, STEP, Span, own_marks


class _Phase(enum.Enum):
    BETWEEN_STEPS = enum.auto()
    VALIDATION = enum.auto()
    # A model that is not being trained has run. It is part of the step if training comes next.
    FROZEN_FORWARD = enum.auto()
    STEP = enum.auto()


def _begin(kind: int, name: str | None = None) -> Span:
    span = Span(kind, name)
    span.begin()
    return span


class StepMarks:
    """It is told of the training thread's calls, from the end of an optimizer step on."""

    def __init__(self) -> None:
        self._phase = _Phase.BETWEEN_STEPS
        self._step: Span | None = None
        self._input: Span | None = None
        self._validation: Span | None = None
        self._input_is_from_loader = self._input_has_batch = False

        # These say what the present step has had. The next one is expected to be like it.
        self._has_work = self._has_loader = False
        self._has_forward = True
        self._expects_forward = True
        self._infers_input = False

        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._trained: set[int] | None = None
        self._device: Any = None
        # The optimizers that have stepped with no other work in between, now and the last time.
        self._sequence: list[int] = []
        self._last_sequence: list[int] = []
        self._own_ended = own_marks.ended.copy()

    @property
    def needs_forwards(self) -> bool:
        """Whether the next forward call could change anything."""
        return self._phase is not _Phase.STEP or self._input is not None or bool(self._sequence)

    def after_optimizer_step(self, optimizer: Any) -> None:
        self._optimizers.add(optimizer)
        parameters = (each for group in optimizer.param_groups for each in group["params"])
        self._device = getattr(next(parameters, None), "device", None)
        self._input = None
        self._sequence.append(id(optimizer))
        count = len(self._sequence)
        if count < len(self._last_sequence) and self._sequence == self._last_sequence[:count]:
            return
        self._end_step()
        self._infer_input()

    def before_forward(self, module: Any) -> None:
        if self._phase is _Phase.VALIDATION and not torch.is_grad_enabled():
            return
        phase = self._phase_of(module)
        if phase is None:
            return
        self._note_work()
        if phase is _Phase.VALIDATION:
            self.before_other_work()
            if self._phase is not _Phase.STEP:
                self._phase, self._validation = phase, _begin(OTHER, "validation")
            return
        self._end_input()
        self._has_forward = True
        if self._phase in (_Phase.BETWEEN_STEPS, _Phase.VALIDATION):
            self._end_validation()
            self._step = _begin(STEP)
        if self._phase is not _Phase.STEP:
            self._phase = phase

    def after_backward(self) -> None:
        self._note_work()
        self._phase, self._input, self._validation = _Phase.STEP, None, None
        # L-BFGS does its own work between the backward passes of one step.
        if not any(isinstance(each, torch.optim.LBFGS) for each in self._optimizers):
            self._infer_input()

    def before_loader_call(self, starts_pass: bool) -> None:
        self._note_work()
        if self._phase is not _Phase.STEP:
            self._end_validation()
            self._phase = _Phase.BETWEEN_STEPS
        if starts_pass or self._input is None or not self._input_is_from_loader:
            self._input = _begin(INPUT)
            self._input_is_from_loader, self._input_has_batch = True, False

    def after_loader_call(self, is_exhausted: bool) -> None:
        if self._phase is _Phase.STEP:
            self._end_input()
        elif is_exhausted:
            # A wrapper that reads ahead finds the end while it still has a batch to give.
            self._input = self._input if self._input_has_batch else None
        elif self._expects_forward:
            self._input_has_batch = True
        else:
            self._end_input()
            self._step = _begin(STEP)

    def before_other_work(self) -> None:
        """The program validates or saves, so what it has done since the last step was no input."""
        self._input = None
        if self._phase is not _Phase.STEP:
            self._end_validation()
            self._phase = _Phase.BETWEEN_STEPS
            self._step = None

    def _phase_of(self, module: Any) -> _Phase | None:
        """A module without parameters, such as a transform or a metric, shows nothing."""
        learns = torch.is_grad_enabled()
        found = None
        # Within a frozen model, each of its modules comes here by itself.
        for each in module.parameters(recurse=self._phase is not _Phase.FROZEN_FORWARD):
            if learns and each.requires_grad:
                return _Phase.STEP
            if not learns and not module.training and id(each) in self._trained_parameters():
                return _Phase.VALIDATION
            found = _Phase.FROZEN_FORWARD
        return found

    def _trained_parameters(self) -> set[int]:
        if self._trained is None:
            groups = [group for each in self._optimizers for group in each.param_groups]
            self._trained = {id(each) for group in groups for each in group["params"]}
        return self._trained

    def _note_work(self) -> None:
        if self._sequence:
            self._last_sequence, self._sequence = self._sequence, []
            # Fewer optimizers have stepped than the last time, so the step is still open.
            if self._has_work:
                self._end_step()
        self._has_work = True

    def _program_marks(self, kind: int) -> bool:
        return own_marks.is_open[kind] or own_marks.ended[kind] != self._own_ended[kind]

    def _wait_for_device(self) -> None:
        """Kernels that are still queued would hold up a later call, and so pass for its time."""
        is_cuda = self._device is not None and self._device.type == "cuda"
        if is_cuda and not torch.cuda.is_current_stream_capturing():
            torch.cuda.current_stream(self._device).synchronize()

    def _end_step(self) -> None:
        has_own_steps = self._program_marks(STEP)
        if self._has_work and self._step is not None and not has_own_steps:
            self._wait_for_device()
            self._step.end()
        if self._has_work or self._step is None:
            self._expects_forward = self._has_forward
            self._infers_input = self._has_forward and not (self._has_loader or has_own_steps)
        self._has_work = self._has_loader = self._has_forward = False
        self._own_ended = own_marks.ended.copy()
        self._trained = None
        self._phase = _Phase.BETWEEN_STEPS
        # This start stands only in a loop that shows neither a forward call nor a loader.
        self._step = _begin(STEP)

    def _infer_input(self) -> None:
        if self._infers_input and not self._has_loader:
            self._wait_for_device()
            self._input = _begin(INPUT, INFERRED_INPUT)
            self._input_is_from_loader = False

    def _end_input(self) -> None:
        if self._input is None:
            return
        if not self._program_marks(INPUT):
            self._input.end()
        self._has_loader |= self._input_is_from_loader
        self._input = None

    def _end_validation(self) -> None:
        if self._validation is not None:
            self._validation.end()
            self._validation = None

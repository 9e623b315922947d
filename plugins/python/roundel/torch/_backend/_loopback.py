"""Messages from a rank to itself. A send completes at once, with a copy if no receive waits."""

from __future__ import annotations

import threading
from typing import Any

import torch

from ... import _core
from ._shapes import moved, restore
from ._waits import Tag
from ._work import SLICE_SECONDS, Launch


def _mark(tensor: Any) -> Any:
    return torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None


def _follow(event: Any, tensor: Any) -> None:
    if event is not None:
        stream = torch.cuda.current_stream(event.device)
        stream.wait_event(event)
        tensor.message_stream(stream)


class _Receipt:
    def __init__(self, group: _core.Group, tensor: Any) -> None:
        self._group, self._tensor = group, tensor
        self._event = _mark(tensor)
        self._error: Exception | None = None
        self._is_done = threading.Event()

    def fill(self, sent: Any) -> None:
        tensor = self._tensor
        if (sent.dtype, sent.numel()) == (tensor.dtype, tensor.numel()):
            _follow(self._event, tensor)
            restore(tensor, moved(sent).to(tensor.device))
            self._event = _mark(tensor)
        else:
            self._error = _core.MismatchError(
                f"roundel: this rank sent itself {sent.numel()} of {sent.dtype}, but the receive "
                f"is for {tensor.numel()} of {tensor.dtype}"
            )
        self._is_done.set()

    def wait_briefly(self, is_background: bool, seconds: float, /) -> bool:
        if self._is_done.wait(min(seconds, SLICE_SECONDS)):
            return True
        try:
            _core.check(self._group)
        except (_core.RoundelError, ValueError) as error:
            self._error = error
        return self._error is not None

    def wait(self) -> None:
        if self._error is not None:
            raise self._error
        _follow(self._event, self._tensor)


class _Sent:
    def wait_briefly(self, is_background: bool, seconds: float, /) -> bool:
        return True

    def wait(self) -> None:
        pass


class Loopback:
    def __init__(self, group: _core.Group, rank: int) -> None:
        self._group, self.rank = group, rank
        # By the tag and the number.
        self._messages: dict[tuple[Tag, int], tuple[Any, Any]] = {}
        self._receipts: dict[tuple[Tag, int], _Receipt] = {}
        self._lock = threading.RLock()

    def has_message(self, tag: Tag) -> bool:
        with self._lock:
            return any(each == tag for each, _ in self._messages)

    def send(self, tensor: Any, tag: Tag, number: int) -> Launch:
        with self._lock:
            if (receipt := self._receipts.pop((tag, number), None)) is not None:
                receipt.fill(tensor)
            else:
                copy = tensor.detach().clone()
                self._messages[tag, number] = copy, _mark(copy)
        return Launch(_Sent(), lambda _: [tensor])

    def receive(self, tensor: Any, tag: Tag, number: int) -> Launch:
        receipt = _Receipt(self._group, tensor)
        with self._lock:
            if (message := self._messages.pop((tag, number), None)) is not None:
                _follow(message[1], message[0])
                receipt.fill(message[0])
            else:
                self._receipts[tag, number] = receipt
        return Launch(receipt, lambda _: [tensor])

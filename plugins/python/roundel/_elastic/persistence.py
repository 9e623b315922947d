"""Decides which commits of a state go to its folder, and when a job resumes from there."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._core import MismatchError
from .._ops.collectives import barrier
from .._ops.objects import broadcast_object
from .._runtime.place import rank, size
from .._runtime.process_sets import global_process_set
from .._training.agreement import gather, spell_ranks
from . import files
from .checkpointing import Checkpointing
from .writer import Writer

if TYPE_CHECKING:
    from .state import State


class Persistence:
    def __init__(self, state: State, folder: str | os.PathLike[str]) -> None:
        self._state = state
        self._folder = Path(folder).expanduser().absolute()
        self._commits = 0
        # Until it has committed, what this process holds may be older than the folder's.
        self._has_committed = False
        self._writer: Writer | None = None
        self._folder.mkdir(parents=True, exist_ok=True)
        # Any rank may come to write, so each finds out now that it cannot.
        tempfile.TemporaryFile(dir=self._folder).close()

    def _describe_failure(self, error: Exception) -> str:
        return f"roundel: cannot write the state to {self._folder}: {error}"

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """However the body ends, the last commit is written before this does."""
        self._writer = writer = Writer(self._describe_failure)
        has_failed = False
        try:
            yield
        except Exception:
            has_failed = True
            raise
        finally:
            self._writer = None
            if (error := writer.close()) is not None and not has_failed:
                raise OSError(self._describe_failure(error)) from error

    def _write(self, is_urgent: bool) -> None:
        if self._writer is not None and self._has_committed:
            saved, codec = self._state.get_saved(), self._state._codec()
            job = functools.partial(files.write, self._folder, self._commits, saved, codec)
            self._writer.submit(job, is_urgent)

    def note_commit(self, is_urgent: bool = False) -> None:
        """The state has been saved, with values that all ranks share."""
        self._commits += 1
        self._has_committed = True
        if rank() == 0:
            self._write(is_urgent)

    def note_end_of_group(self) -> None:
        """There may be no next group, and rank 0's host may be one that does not come back."""
        if rank() in (0, size() - 1):
            self._write(is_urgent=True)

    def finish_together(self) -> None:
        """Once a rank has exited, its launcher may kill the writer, or start a job that reads."""
        self.note_end_of_group()
        if self._writer is not None:
            self._writer.flush()
        barrier(name="state written")

    def describe(self) -> tuple[int | None, tuple[int, Path | None]]:
        if self._has_committed:
            return self._commits, (0, None)
        return None, files.latest(self._folder)

    def _load(self, path: Path, holder: int) -> None:
        """Rank 0 gets the values, to share as it does any. All ranks raise, or none."""
        saved, complaint, cause = None, None, None
        try:
            saved = files.read(path, self._state._codec()) if rank() == holder else None
        except Exception as error:
            complaint, cause = str(error), error
        if holder != 0:
            saved, complaint = broadcast_object((saved, complaint), holder, "stored state")
        try:
            if rank() == 0 and complaint is None:
                self._state.set_saved(saved)
        except Exception as error:
            complaint, cause = f"it does not fit this program's state: {error}", error
        if complaint := broadcast_object(complaint, 0, "stored state's fault"):
            raise ValueError(f"roundel: cannot resume from {path}: {complaint}") from cause
        if rank() == 0:
            print(f"roundel: resuming from {path}", file=sys.stderr)

    def follow(self, described: dict[int, Any]) -> None:
        """Hosts need not share a disk, so the latest file that any rank sees counts."""
        holder = max(described, key=lambda each: described[each][1][0])
        in_memory, (stored, path) = described[0][0], described[holder][1]
        self._commits = stored if in_memory is None else in_memory
        if in_memory is None and path is not None:
            self._load(path, holder)
        elif stored > self._commits and rank() == 0:
            print(
                f"roundel: the job is at commit {self._commits}, but rank {holder} has come with "
                f"{path}, which is later; restart the job to go on from there",
                file=sys.stderr,
            )


def resume(persistence: Persistence | Checkpointing | None) -> None:
    """Every rank calls it before a sync. If rank 0 has nothing newer, it gets the stored state."""
    own = None if persistence is None else persistence.describe()
    described = gather(own, "persistence", global_process_set)
    without = [each for each, its in described.items() if its is None]
    if 0 < len(without) < len(described):
        raise MismatchError(
            f"roundel: the state's persist() was not called on {spell_ranks(without)}; every rank "
            "has to call it, since any may become the one that writes"
        )
    if persistence is not None:
        persistence.follow(described)

"""Timelines for `roundel report` that are made up. Their times are in milliseconds."""

import json

from harness import SOURCE
from reports import Report

STORED = SOURCE / "tests" / "released" / "0.1" / "trace.json"


def heading(ranks=3, hosts=1, version=1, host="node"):
    details = {"version": version, "ranks": ranks, "hosts": hosts}
    return [{"ph": "M", "name": "roundel_timeline", "args": details}] + [
        {"ph": "M", "name": "process_name", "pid": r + 1, "args": {"name": f"rank {r} ({host})"}}
        for r in range(min(ranks, 1000))
    ]


def event(category, rank, start, length, name="", track=3, **details):
    place = {"pid": rank + 1, "tid": track, "ts": 1000 * start, "dur": 1000 * length}
    return {"cat": category, "ph": "X", "name": name, **place, "args": details}


def job(times, ranks=3, steps=4, transfer=1, ordered=False, name="kernel", table=None, **keywords):
    """`times(rank, step)` is the time between steps, the input and the compute. All then meet."""
    events, now = heading(ranks, **keywords), 0
    for step in range(steps):
        owns = [times(rank, step) for rank in range(ranks)]
        last = max(range(ranks), key=lambda rank: sum(owns[rank]))
        end = now + max(map(sum, owns)) + transfer
        for rank, (between, read, compute) in enumerate(owns):
            start, ready = now + between + read, now + between + read + compute
            moving = end - ready if ordered else transfer
            sizes = {"bytes": 10**6, "sent_bytes": 10**6}
            sizes["network_bytes"] = 10**6 * (keywords.get("hosts", 1) > 1)
            operation = {"bytes": 10**6, "came_last": rank == last and not ordered, **(table or {})}
            blocked = {"blocked_us": 1000 * (end - ready), "transfer_us": 1000 * moving}
            events += [
                event("input", rank, start - read, read),
                event("operation", rank, ready, end - ready, name, **operation),
                event("stage", rank, ready, end - ready),
                event("batch", rank, end - moving, moving, "", 3 + 2 * ordered, tensors=4, **sizes),
                event("blocked", rank, ready, end - ready, transfer_us=1000 * moving),
                event("step", rank, start, end - start, input_before_us=1000 * read, **blocked),
            ]
        now = end
    return events


def report_of(path, events, *flags):
    path.write_text(json.dumps(events))
    return Report(path, *flags)


def slow_rank_1(rank, step):
    return 0, 10, 80 if rank == 1 else 20


def even(rank, step):
    return 0, 0, 10

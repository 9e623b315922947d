"""Gives workers their ranks, local ranks and GPUs."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

from ..job import SlotInfo, assign_slots, device_variables
from .protocol import Assignment, Offer, Rendezvous

# The library tries no more addresses than these.
MAX_JOIN_HOSTS = 12


def place_first(offers: Sequence[Offer], attempt: int) -> list[Assignment]:
    slots = assign_slots([offer.host for offer in offers])
    slots = [slot._replace(worker=offers[slot.worker].worker) for slot in slots]
    rendezvous = Rendezvous(attempt, offers[0].host.address, offers[0].port)
    return [Assignment(rendezvous, slot, [], _visible(slot, slots, offers)) for slot in slots]


def place_joiner(
    offer: Offer,
    rendezvous: Rendezvous,
    running: Sequence[tuple[Offer, SlotInfo]],
    member_addresses: Sequence[str],
) -> Assignment:
    """All lower local ranks are in use, so the worker's own GPU is at its local rank."""
    slots = [slot for _, slot in running]
    neighbours = {slot.local_rank for slot in slots if slot.host.key == offer.host.key}
    rank = _lowest_free({0, *(slot.rank for slot in slots)})
    in_job = (rank, max(rank, len(slots)) + 1)
    on_host = (_lowest_free(neighbours), len(neighbours) + 1)
    slot = SlotInfo(offer.worker, offer.host, *in_job, *on_host, cross_rank=0, cross_size=1)

    join_hosts = list(dict.fromkeys(member_addresses))[:MAX_JOIN_HOSTS]
    visible = _visible(slot, [*slots, slot], [offer, *(each for each, _ in running)])
    return Assignment(rendezvous, slot, join_hosts, visible)


def _lowest_free(taken: Collection[int]) -> int:
    return next(number for number in itertools.count() if number not in taken)


def _visible(slot: SlotInfo, slots: Sequence[SlotInfo], offers: Sequence[Offer]) -> str:
    gpus = {offer.worker: offer.gpus for offer in offers}
    return device_variables(slot, slots, gpus).get("CUDA_VISIBLE_DEVICES", "")

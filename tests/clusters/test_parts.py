"""Run by test_ray.py on the first of two hosts, for cases no scheduler gives."""

import pickle
import socket

import pytest
import roundel as hvd
from roundel._clusters.failures import capture
from roundel._clusters.job import Host, assign_slots, reserve_rendezvous_port

ALONE = assign_slots([Host("a", "node0", "10.0.0.1")])


def test_interleaved_workers_are_numbered_by_host_even_if_hosts_share_a_name():
    slots = assign_slots([Host(key, "same", "") for key in "bacbcb"])
    assert [slot.worker for slot in slots] == [0, 3, 5, 1, 2, 4]
    assert [slot.rank for slot in slots] == [0, 1, 2, 3, 4, 5]
    assert [slot.local_rank for slot in slots] == [0, 1, 2, 0, 0, 1]
    assert [slot.local_size for slot in slots] == [3, 3, 3, 1, 2, 2]
    assert [slot.cross_rank for slot in slots] == [0, 0, 0, 1, 2, 1]
    assert [slot.cross_size for slot in slots] == [3, 2, 1, 3, 3, 2]


def test_a_name_for_loopback_gives_way_to_the_address_that_others_reach():
    slots = assign_slots([Host("a", "node0", "localhost"), Host("b", "node1", "node1")])
    with reserve_rendezvous_port(slots, {}) as holder:
        assert holder.getsockname()[0] == "10.0.0.1"


def test_jobs_take_different_ports_of_a_range_until_all_are_in_use():
    ports = {"ROUNDEL_PORTS": "23000-23001"}
    with reserve_rendezvous_port(ALONE, ports) as one, reserve_rendezvous_port(ALONE, ports) as two:
        places = [one.getsockname(), two.getsockname()]
        assert places == [("127.0.0.1", 23000), ("127.0.0.1", 23001)]
        refusal = pytest.raises(hvd.RoundelError, match="a port of ROUNDEL_PORTS=23000-23001")
        with socket.create_server(places[0]), socket.create_server(places[1]), refusal:
            reserve_rendezvous_port(ALONE, ports)


def test_ports_are_read_as_the_library_reads_them():
    with reserve_rendezvous_port(ALONE, {"ROUNDEL_PORTS": "23002:23003"}) as holder:
        assert holder.getsockname()[1] == 23002
    with reserve_rendezvous_port(ALONE, {"ROUNDEL_PORTS": "off"}) as holder:
        assert holder.getsockname()[1] > 0


def test_an_exception_whose_class_cannot_travel_keeps_its_name_and_text():
    class HiddenError(Exception):
        pass

    error = capture("rank 2 (node7)", HiddenError("bad row"), pickle.dumps).to_exception()
    assert type(error) is hvd.RoundelError
    assert str(error) == "roundel: rank 2 (node7) raised HiddenError: bad row"


def test_a_lost_peer_is_secondary_in_any_wrapping():
    wrapped = RuntimeError("training failed")
    wrapped.__context__ = hvd.PeerLostError("roundel: rank 1 has shut down")
    unknown = type("UnknownError", (Exception,), {"__module__": "tensorflow.python.framework"})
    errors = [wrapped, unknown("roundel: rank 1 died"), unknown("no file"), hvd.MismatchError()]
    is_secondary = [capture("rank 0", error, pickle.dumps).is_secondary for error in errors]
    assert is_secondary == [True, True, False, False]

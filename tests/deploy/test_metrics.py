"""The metrics count what happened, and nothing else."""

import socket
import time

import numpy as np
import pytest
from conftest import run, wait_until

from sparsed.v1 import service_pb2 as service

from .watched import Watched, batch

FILL = 'steps { id: "x" fill { shape: 100 dtype: D_TYPE_F64 value: 1 } }'
SMALL = 'steps { id: "s" fill { shape: 1 dtype: D_TYPE_F64 value: 1 } }'


@pytest.fixture
def server(tmp_path):
    with Watched.start(tmp_path, "--memory-limit=20MiB", "--host-memory-limit=1GiB") as server:
        yield server


def counts(server, name):
    """The series of a family that are not zero, by their one label."""
    found = server.metrics().items()
    return {
        key.split('"')[1]: value for key, value in found if key.startswith(name + "{") and value
    }


def test_an_idle_server_counts_no_calls_of_its_own(server):
    time.sleep(1)  # It calls itself several times a second.
    assert counts(server, "call_duration_seconds_count") == {}
    assert server.metrics()["serving"] == 1


def test_calls_and_errors_are_counted_once_each(server):
    bad = batch('steps { norm { x { name: "nothing" } } }')
    for request in (batch(FILL), batch(FILL), bad):
        server.call("Execute", request)
    stream = [service.ExecuteStreamRequest(request=each) for each in (batch(FILL), bad, bad)]
    server.call("ExecuteStream", stream)
    server.call("KeepAlive", service.KeepAliveRequest(session="nothing"))
    expected = {"Execute": 3, "ExecuteStream": 1, "KeepAlive": 1}
    assert counts(server, "call_duration_seconds_count") == expected
    assert counts(server, "call_failures_total") == {"Execute": 1, "KeepAlive": 1}
    assert counts(server, "errors_total") == {"object_not_found": 3, "session_not_found": 1}
    assert counts(server, "batches_total") == {"fill": 3, "none": 3}
    assert counts(server, "batch_failures_total") == {"none": 3}
    assert counts(server, "queue_duration_seconds_count") == {"fill": 3}
    assert set(counts(server, "device_seconds_total")) == {"fill"}


def test_every_rpc_counts_under_its_own_name(server):
    methods = service.DESCRIPTOR.services_by_name["SparseService"].methods
    for method in methods:
        empty = getattr(service, method.input_type.name)()
        streams = method.name in ("Upload", "Download", "ExecuteStream")
        server.call(method.name, [empty] if streams else empty)
    assert counts(server, "call_duration_seconds_count") == {method.name: 1 for method in methods}


@pytest.mark.parametrize(
    ("steps", "operation"),
    [
        (FILL + 'steps { dot { x { step: "x" } y { step: "x" } } }' + SMALL, "dot"),
        (
            FILL + SMALL + 'steps { repeat { max_turns: 2 steps { sum { x { step: "s" } } } } }',
            "sum",
        ),
    ],
)
def test_a_batch_counts_under_its_main_operation(server, steps, operation):
    assert server.call("Execute", batch(steps)).name == "OK"
    assert counts(server, "batches_total") == {operation: 1}


def test_a_batch_that_fails_while_it_runs_counts_under_its_operation(server):
    server.call("Execute", batch("steps { fill { shape: 100000000 dtype: D_TYPE_F64 } }"))
    assert counts(server, "batch_failures_total") == {"fill": 1}
    assert counts(server, "errors_total") == {"out_of_memory": 1}


def test_bytes_and_memory_follow_the_objects(server):
    size = 8 << 20
    np.save("x.npy", np.ones(size // 8))
    for name in "abc":
        server.ctl("put", "x.npy", "--name", name)
    assert counts(server, "transfer_bytes_total") == {"in": 3 * size}
    assert counts(server, "memory_bytes") == {"objects": 2 * size}
    assert counts(server, "host_memory_bytes") == {"spilled": size}
    assert counts(server, "objects") == {"default": 3}
    assert counts(server, "usage_bytes") == {"default": 3 * size}
    assert server.metrics()["spills_total"] == 1

    inline = "dense { shape: 2 values { dtype: D_TYPE_F64 numbers: [1, 2] } }"
    server.call(
        "Execute",
        batch(f"steps {{ sum {{ x {{ {inline} }} }} outputs {{ encoding: ENCODING_BYTES }} }}"),
    )
    server.ctl("get", "a", "-o", "y.npy")
    assert counts(server, "transfer_bytes_total") == {"in": 3 * size + 16, "out": size + 8}
    assert server.metrics()["returns_total"] == 0
    server.ctl("set", "a", "--pin")
    assert server.metrics()["returns_total"] == 1
    server.ctl("rm", "a", "b", "c")
    wait_until(lambda: counts(server, "memory_bytes") == counts(server, "host_memory_bytes") == {})


def test_no_text_of_a_user_makes_a_series(server):
    server.call("Execute", batch(FILL))
    before = set(server.metrics())
    secret = "zebra"
    named = f'request_id: "{secret}" steps {{ id: "{secret}" outputs {{ name: "{secret}" }} '
    server.call("Execute", batch(named + "fill { shape: 1 dtype: D_TYPE_F64 } }"))
    server.call("Execute", batch(f'steps {{ sum {{ x {{ name: "{secret}2" }} }} }}'))
    server.call(secret, batch(""), [("x-request-id", secret)])
    assert set(server.metrics()) == before
    assert secret not in server.page()


@pytest.mark.parametrize(
    "address", ["7771", ":7771", "127.0.0.1:0s", "unix:a:1", "127.0.0.1:65536"]
)
def test_a_wrong_address_is_named(address):
    done = run("sparsed", "--listen=127.0.0.1:0", f"--metrics-listen={address}", status=1)
    assert f'--metrics-listen takes host:port, not "{address}"' in done.stderr


def test_an_address_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = run("sparsed", "--listen=127.0.0.1:0", f"--metrics-listen={address}", status=1)
    assert f'--metrics-listen: cannot listen on "{address}"' in done.stderr

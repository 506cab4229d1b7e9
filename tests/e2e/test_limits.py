"""Each limit that GetServerInfo shows, from the outside."""

import contextlib
import socket
import threading

import grpc
import numpy as np
import pytest
import scipy.sparse
from caps import capped, capped_server
from conftest import ROOT, Server, wait_until
from wire import ENDLESS, Wire, contents_of, fails, reason_of, request_for

from sparsed.v1 import service_pb2

FILL = "steps { fill {} }"
KEEP = "steps { fill {} outputs { keep: true } }"


def returned(count):
    return f"steps {{ fill {{ shape: {count} }} outputs {{ encoding: ENCODING_BYTES }} }}"


def one_after_another(*calls):
    def go(wire):
        for method, text in calls:
            wire(method, text)

    return go


def queue_two(wire):
    first = wire.start(ENDLESS)
    wait_until(lambda: wire.info().queued_requests == 1)
    try:
        wire("Execute", FILL)
    finally:
        first.cancel()


def make_regions(wire):
    session = wire("OpenSession").session
    for _ in range(2):
        wire("CreateRegion", session=session, bytes=1)


def keep_using(wire):
    upload = wire("BeginUpload", header={"contents": contents_of([1.0])}).upload
    wait_until(lambda: wire.info().memory_used == 0)
    wire("FinishUpload", upload=upload)


def repeat_ids(wire):
    for request_id in "aba":
        wire("Execute", returned(1000), request_id=request_id)


# The flag's value, what goes past it, and the reason.
REFUSALS = {
    "message_bytes": (1000, one_after_another(("Execute", returned(200))), "REQUEST_TOO_LARGE"),
    "steps": (1, one_after_another(("Execute", FILL * 2)), "REQUEST_TOO_LARGE"),
    "nesting": (
        1,
        one_after_another(("Execute", "steps { repeat { max_turns: 1 " * 2 + "} }" * 2)),
        "REQUEST_TOO_LARGE",
    ),
    "objects": (1, one_after_another(("Prepare", FILL), ("Execute", KEEP)), "LIMIT_REACHED"),
    "sessions": (1, one_after_another(*[("OpenSession", "")] * 2), "LIMIT_REACHED"),
    "queued_requests": (1, queue_two, "QUEUE_FULL"),
    "queued_bytes": (20, queue_two, "QUEUE_FULL"),
    "replay_bytes": (10_000, repeat_ids, "REPLY_EXPIRED"),
    "name_bytes": (3, lambda wire: wire.put("four", [1.0]), "REQUEST_TOO_LARGE"),
    "run_seconds": (1, lambda wire: wire("Execute", ENDLESS, timeout=None), "DEADLINE_EXCEEDED"),
    "stall_seconds": (1, keep_using, "UPLOAD_NOT_FOUND"),
    "region_bytes": (1 << 20, make_regions, "LIMIT_REACHED"),
}


def flag_of(limit):
    return "--max-" + limit.replace("_", "-")


def test_every_limit_is_tested_and_documented():
    limits = {field.name for field in service_pb2.Limits.DESCRIPTOR.fields}
    assert limits == {*REFUSALS, "idle_seconds", "replay_seconds"}
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [limit for limit in limits if flag_of(limit) not in manual] == []


@pytest.mark.parametrize("limit", REFUSALS)
def test_past_a_limit_comes_a_cheap_refusal_that_names_its_flag(limit):
    value, exceed, reason = REFUSALS[limit]
    with capped_server(f"{flag_of(limit)}={value}", "--shared-socket=regions") as server:
        wire = Wire(server.address)
        assert getattr(wire.info().limits, limit) == value
        with capped(server), fails(reason, flag_of(limit)):
            exceed(wire)


def begin_upload(contents):
    return lambda wire: wire("BeginUpload", f"header {{ contents {{ {contents} }} }}")


def update(**fields):
    return lambda wire: wire("UpdateObject", object={"name": "x"}, name="x", **fields)


# The limits that no flag sets, and the memory: what goes past it, the reason, and the message.
FIXED = {
    "rows": (
        begin_upload("sparse { rows: 2147483648 columns: 1 }"),
        "INVALID_REQUEST",
        "2147483647",
    ),
    "memory for an upload": (begin_upload("dense { shape: 1000000000 }"), "OUT_OF_MEMORY", "limit"),
    "memory for a result": (
        one_after_another(("Execute", "steps { fill { shape: 1000000000 } }")),
        "OUT_OF_MEMORY",
        "limit",
    ),
    "a dense product": (
        one_after_another(
            (
                "Execute",
                """steps { id: "a" fill { shape: [16384, 300] dtype: D_TYPE_F32 } }
                steps { matmul { a { step: "a" } b { step: "a" } transpose_b: true } }""",
            )
        ),
        "REQUEST_TOO_LARGE",
        "multiply-adds",
    ),
    "a chunk": (
        one_after_another(("Download", 'object { name: "x" } chunk_bytes: 1000000000')),
        "REQUEST_TOO_LARGE",
        "--max-message-bytes",
    ),
    "a request id": (
        lambda wire: wire("Execute", FILL, request_id="i" * 256),
        "INVALID_REQUEST",
        "255",
    ),
    "a version": (update(version="v" * 256), "INVALID_REQUEST", "255"),
    "a sequence": (update(version="v", sequence=(1 << 62) + 1), "INVALID_REQUEST", "2^62"),
    "a lease": (lambda wire: wire("OpenSession", lease_seconds=3601), "INVALID_REQUEST", "3600"),
}


@pytest.mark.parametrize("limit", FIXED)
def test_past_a_limit_without_a_flag_comes_a_cheap_refusal(limit):
    exceed, reason, text = FIXED[limit]
    with capped_server("--memory-limit=1536MiB") as server:
        wire = Wire(server.address)
        wire.put("x", [1.0])
        with capped(server), fails(reason, text):
            exceed(wire)


def test_a_sparse_product_that_would_take_too_long_is_refused_cheaply():
    with capped_server("--memory-limit=1536MiB") as server:
        wire = Wire(server.address)
        wire.put("A", scipy.sparse.csr_matrix(np.ones((8192, 257))))
        wire.put("B", scipy.sparse.csr_matrix(np.ones((257, 8192))))
        with capped(server), fails("REQUEST_TOO_LARGE", "multiply-adds"):
            wire("Execute", 'steps { spgemm { a { name: "A" } b { name: "B" } } }')


def test_an_idle_object_and_a_request_id_expire():
    with Server("--max-idle-seconds=1", "--max-replay-seconds=1") as server:
        wire = Wire(server.address)
        first = wire("Execute", KEEP, request_id="a")
        wait_until(lambda: wire.info().objects == 0)
        wait_until(lambda: wire("Execute", KEEP, request_id="a") != first)


@contextlib.contextmanager
def deaf(address):
    """A relay's address. It drops all but the server's greeting, so nothing is acknowledged."""

    def relay(source, target, left):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data if left > 0 else b"")
                left -= 1

    def serve():
        sockets.append(listener.accept()[0])
        threading.Thread(target=relay, args=(sockets[1], upstream, 1 << 60), daemon=True).start()
        relay(upstream, sockets[1], 1)

    host, port = address.rsplit(":", 1)
    upstream = socket.create_connection((host, int(port)))
    sockets = [upstream]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
    for connection in sockets:
        connection.shutdown(socket.SHUT_RDWR)
        connection.close()


def refuses_large_replies(wire):
    """Where there is room the batch fails later, so that its own reply never takes any."""
    with pytest.raises(grpc.RpcError) as raised:
        wire("Execute", returned(100_000) + KEEP * 2)
    assert reason_of(raised.value) in ("QUEUE_FULL", "LIMIT_REACHED")
    return "yet to read" in raised.value.details()


def test_a_spilled_object_is_read_where_it_is():
    with Server("--memory-limit=1MiB", "--host-memory-limit=1MiB") as server:
        wire = Wire(server.address)
        values = np.arange(100_000.0)
        wire.put("spilled", values)
        wire.put("pinned", values, pin=True)
        assert np.array_equal(wire.get("spilled"), values)
        place = {"array": 1, "offset": 80}
        chunk = wire("ReadChunk", object={"name": "spilled"}, place=place, length=16)
        assert list(np.frombuffer(chunk.data)) == [10, 11]


def test_a_reply_that_waits_behind_another_of_its_stream_counts_as_unread():
    # Either of them alone leaves room for the probe.
    requests = [
        request_for("ExecuteStream", f"request {{ {returned(n)} }}") for n in (2**21, 2**16)
    ]
    with Server("--max-queued-bytes=17MiB", "--max-objects=1") as server:
        wire = Wire(server.address)
        with deaf(server.address) as address:
            client = Wire(address)
            pending = client.rpc("ExecuteStream")(iter(requests))
            wait_until(lambda: refuses_large_replies(wire))
            pending.cancel()


@pytest.mark.parametrize("method", ["Execute", "ExecuteStream", "Download", "ReadChunk"])
def test_a_client_that_never_reads_gives_its_memory_back(method):
    count = 2 << 20
    text = {
        "Execute": returned(count),
        "ExecuteStream": f"request {{ {returned(count)} }}",
        "Download": f'object {{ name: "big" }} chunk_bytes: {8 * count}',
        "ReadChunk": f'object {{ name: "big" }} place {{ array: 1 }} length: {8 * count}',
    }[method]
    with Server("--max-stall-seconds=2", "--max-queued-bytes=1MiB", "--max-objects=1") as server:
        wire = Wire(server.address)
        wire("Execute", f'steps {{ fill {{ shape: {count} }} outputs {{ name: "big" }} }}')
        with deaf(server.address) as address:
            client = Wire(address)
            call, request = client.rpc(method), request_for(method, text)
            send = getattr(call, "future", call)
            pending = send(iter([request]) if method == "ExecuteStream" else request)
            wait_until(lambda: refuses_large_replies(wire))
            wire("DeleteObject", object={"name": "big"})
            wait_until(lambda: not refuses_large_replies(wire) and wire.info().memory_used == 0)
            pending.cancel()
        assert np.array_equal(wire.compute("fill { shape: 2 value: 3 }"), [3, 3])

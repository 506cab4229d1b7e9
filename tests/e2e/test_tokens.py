import hashlib
import queue
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from conftest import Server, run, wait_until
from wire import ENDLESS, STREAMS, Wire, contents_of, fails, reason_of, request_for

from sparsed.v1 import errors_pb2, service_pb2

OWNER, READER, STRANGER, ADMIN, POOR = (
    f"{who}-0123456789abcdef" for who in ("owner", "reader", "stranger", "admin", "poor")
)
TOKENS = f"""
{OWNER} ours write
{READER} ours read
{ADMIN} ours admin
{STRANGER} theirs admin
{POOR} small write 3MiB
"""


@pytest.fixture
def guarded():
    Path("tokens").write_text(TOKENS)
    flags = ["--tokens=tokens", "--shared-socket=regions", "--data-dir=data", "--log-level=debug"]
    with Server(*flags, "--drain-seconds=0") as server:
        yield server
    assert "0123456789abcdef" not in server.log


@pytest.fixture
def ours(guarded):
    """One of everything that a namespace can hold."""
    wire = Wire(guarded.address, OWNER)
    session = wire("OpenSession", lease_seconds=600).session
    handle = wire.put("secret", [42.0], persist=True).handle
    running = wire.start(ENDLESS, request_id="ours")
    wait_until(lambda: wire("GetProgress", request_id="ours").running)
    yield SimpleNamespace(
        wire=wire,
        session=session,
        handle=handle,
        upload=wire("BeginUpload", header={"contents": contents_of([1.0])}).upload,
        region=wire("CreateRegion", session=session, bytes=8).region,
        prepared=wire("Prepare", 'steps { sum { x { name: "secret" } } }').prepared,
    )
    running.cancel()


def walk(ours):
    """For each RPC: a request for `ours`, and how it ends for a stranger and a reader."""
    by_name, by_handle = {"object": {"name": "secret"}}, {"object": {"handle": ours.handle}}
    header = {"header": {"contents": contents_of([1.0]), "session": ours.session}}
    total = {"steps": [{"sum": {"x": {"handle": ours.handle}}, "outputs": [{"encoding": 1}]}]}
    no_object, no_session, denied = "OBJECT_NOT_FOUND", "SESSION_NOT_FOUND", "PERMISSION_DENIED"
    return {
        "Upload": (header, no_session, denied),
        "Download": (by_name, no_object, "OK"),
        "BeginUpload": (header, no_session, denied),
        "WriteChunk": ({"upload": ours.upload, "place": {"array": 1}}, "UPLOAD_NOT_FOUND", denied),
        "FinishUpload": ({"upload": ours.upload}, "UPLOAD_NOT_FOUND", denied),
        "ReadChunk": (by_handle | {"place": {"array": 1}, "length": 8}, no_object, "OK"),
        "GetObject": (by_handle, no_object, "OK"),
        "ListObjects": ({}, "EMPTY", "OK"),
        "UpdateObject": (by_handle | {"name": "mine"}, no_object, denied),
        "DeleteObject": (by_name, no_object, denied),
        "DropObjects": ({"handles": [ours.handle]}, "EMPTY", denied),
        "Execute": (total, no_object, "OK"),
        "ExecuteStream": ({"request": total}, no_object, "OK"),
        "GetProgress": ({"request_id": "ours"}, "EMPTY", "OK"),
        "Prepare": (total, no_object, "OK"),
        "ReleasePrepared": ({"prepared": ours.prepared}, "PREPARED_NOT_FOUND", "EMPTY"),
        "OpenSession": ({}, "OK", "OK"),
        "KeepAlive": ({"session": ours.session}, no_session, "EMPTY"),
        "CreateRegion": ({"session": ours.session, "bytes": 8}, no_session, "OK"),
        "ReleaseRegion": ({"region": ours.region}, "REGION_NOT_FOUND", "EMPTY"),
        "CloseSession": ({"session": ours.session}, no_session, "EMPTY"),
        "GetServerInfo": ({}, "OK", "OK"),
    }


def outcome(wire, method, fields):
    try:
        reply = wire(method, **fields)
    except grpc.RpcError as error:
        return reason_of(error)
    if method == "ExecuteStream":
        if not reply[0].HasField("error"):
            return "OK"
        return errors_pb2.ErrorReason.Name(reply[0].error.reason).removeprefix("ERROR_REASON_")
    return "OK" if isinstance(reply, list) or reply.ByteSize() > 0 else "EMPTY"


def test_every_rpc_with_no_token_a_wrong_one_a_strangers_and_a_readers(guarded, ours):
    calls = walk(ours)
    assert set(calls) == set(STREAMS)

    def outcomes(token):
        wire = Wire(guarded.address, token)
        return {method: outcome(wire, method, call[0]) for method, call in calls.items()}

    for token in (None, "wrong-0123456789abcdef", OWNER[:-1], OWNER.upper()):
        assert outcomes(token) == dict.fromkeys(calls, "UNAUTHENTICATED")
    assert outcomes(STRANGER) == {method: call[1] for method, call in calls.items()}
    # So the stranger has released nothing either.
    assert outcomes(READER) == {method: call[2] for method, call in calls.items()}
    assert [(i.handle, i.name) for i in ours.wire("ListObjects").objects] == [
        (ours.handle, "secret")
    ]
    assert list(ours.wire.get("secret")) == [42]
    assert Wire(guarded.address).healthy()


def test_no_operand_or_request_id_crosses_namespaces(guarded, ours):
    stranger = Wire(guarded.address, STRANGER)
    slice_ = f'region {{ region: "{ours.region}" length: 8 }}'
    with fails("REGION_NOT_FOUND"):
        stranger.compute(f"sum {{ x {{ dense {{ values {{ {slice_} }} }} }} }}")
    with fails("REGION_NOT_FOUND"):
        stranger("Execute", f"steps {{ fill {{}} outputs {{ {slice_} }} }}")
    with fails("PREPARED_NOT_FOUND"):
        stranger("Execute", prepared=ours.prepared)
    with fails("SESSION_NOT_FOUND"):
        stranger.compute("fill {}", session=ours.session)
    stranger.put("secret", [7.0], persist=True)
    total = 'sum { x { name: "secret" } }'
    assert list(ours.wire.compute(total, request_id="same")) == [42]
    assert list(stranger.compute(total, request_id="same")) == [7]


def test_a_reader_keeps_nothing_and_only_an_admin_pins_or_sees_other_namespaces(guarded, ours):
    reader, admin = Wire(guarded.address, READER), Wire(guarded.address, ADMIN)
    for output in ("keep: true", 'name: "secret"'):
        steps = f"steps {{ fill {{}} outputs {{ {output} }} }}"
        with fails("PERMISSION_DENIED", "the role read may not keep"):
            reader("Execute", steps)
        with fails("PERMISSION_DENIED"):
            reader("Execute", prepared=ours.wire("Prepare", steps).prepared)
    with fails("PERMISSION_DENIED", "pin"):
        ours.wire.put("a", [1.0], pin=True)
    with fails("PERMISSION_DENIED", "pin"):
        ours.wire("UpdateObject", object={"name": "secret"}, pin=False)
    assert admin.put("a", [1.0], pin=True).pinned
    assert (reader.info().role, reader.info().usage.name) == (service_pb2.ROLE_READ, "ours")
    assert not ours.wire.info().namespaces
    assert {n.name: n.objects for n in admin.info().namespaces}["ours"] == 2


def test_a_quota_bounds_uploads_batches_regions_and_prepared_batches(guarded):
    wire = Wire(guarded.address, POOR)
    session = wire("OpenSession").session
    wire.put("a", np.ones(1 << 17))
    wire("BeginUpload", header={"contents": {"dense": {"shape": [1 << 17]}}, "session": session})
    wire("CreateRegion", session=session, bytes=1)
    assert wire.info().usage.bytes == wire.info().quota == 3 << 20
    for method, text in [
        ("BeginUpload", "header { contents { dense {} } }"),
        ("Execute", "steps { fill {} }"),
        ("CreateRegion", f'session: "{session}" bytes: 1'),
        ("Prepare", "steps { fill {} }"),
    ]:
        with fails("QUOTA_EXCEEDED", "3.0 MiB quota"):
            wire(method, text)
    Wire(guarded.address, OWNER).put("a", np.ones(1 << 19))
    wire("CloseSession", session=session)
    assert wire.info().usage.bytes == 1 << 20


def test_the_file_is_followed_and_a_revoked_token_loses_its_open_stream(guarded):
    wire = Wire(guarded.address, OWNER)
    requests = queue.Queue()
    replies = wire.rpc("ExecuteStream")(iter(requests.get, None), 60, wire.metadata)
    request = request_for("ExecuteStream", "request { steps { fill {} } }")
    requests.put(request)
    assert next(replies).HasField("response")

    Path("tokens").write_text(TOKENS + "new-0123456789abcdef ours\n")
    while "keeping the old tokens" not in (line := guarded.process.stderr.readline()):
        assert line
    assert "line 7" in line
    assert "0123456789abcdef" not in line
    assert wire.names() == []

    Path("tokens").write_text("new-0123456789abcdef ours read\n")
    new = Wire(guarded.address, "new-0123456789abcdef")
    wait_until(lambda: outcome(new, "GetServerInfo", {}) == "OK")
    requests.put(request)
    assert next(replies).error.reason == errors_pb2.ERROR_REASON_UNAUTHENTICATED
    requests.put(None)


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff# token namespace role quota\r\n\r\n  {OWNER}\tOurs\tWRITE\t1.5 MiB  # a team\r\n",
        f"{OWNER},ours,write,1.5mib\r,,,\r",
        f"{OWNER}; ours; write; 1572864\n{OWNER} ours write 1536KiB",
        f"SHA256:{hashlib.sha256(OWNER.encode()).hexdigest().upper()} ours write 1.5MiB\n",
    ],
)
def test_a_file_as_people_save_it_grants_the_same(text):
    Path("tokens").write_bytes(text.encode())
    with Server("--tokens=tokens") as server:
        info = Wire(server.address, OWNER).info()
    assert (info.usage.name, info.role, info.quota) == ("ours", service_pb2.ROLE_WRITE, 3 << 19)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (OWNER, "line 1: a line is TOKEN NAMESPACE ROLE"),
        (f"\nours {OWNER} read", "line 2: a token is 16 to"),
        (f'"{OWNER}" ours read', "without quotes"),
        (f"sha256:{OWNER} ours read", "hexadecimal"),
        (f"{OWNER} ../ours read", "a namespace is"),
        (f"{OWNER} ours {READER}", "the role is read, write or admin"),
        (f"{OWNER} ours unspecified", "the role is"),
        (f"{OWNER} ours read 1,5GiB", "the quota is a size"),
        (f"{OWNER} ours read 0", "the quota is a size"),
        (f"{OWNER} ours read\n{OWNER} ours admin", "line 2: an earlier line"),
        (f"{OWNER} ours read".encode("utf-16"), "not UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_wrong_file_stops_the_start_and_is_not_quoted(text, cause):
    if text is not None:
        Path("tokens").write_bytes(text if isinstance(text, bytes) else text.encode())
    log = run("sparsed", "--backend=cpu", "--listen=unix:s", "--tokens=tokens", status=1).stderr
    assert cause in log
    assert "0123456789abcdef" not in log

"""The log's two formats, and the ids in a call's line."""

import datetime
import json
import secrets
import socket

import pytest
from conftest import run, sparsectl

import sparsed
from sparsed.v1 import service_pb2 as service

from .watched import Watched, batch

TRACE = "0af7651916cd43dd8448eb211c80319c"
PARENT = "b7ad6b7169203331"
FILL = "steps { fill { shape: 1 dtype: D_TYPE_F64 } }"
AWKWARD = 'a"\n{"level":"x"}\x1b[2J\u2028{}%v'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Watched.start(tmp_path_factory.mktemp("server"), "--log-level=debug") as server:
        yield server


def test_a_failed_call_has_one_line_with_its_ids(server):
    request = batch('request_id: "first" steps { sum { x { name: "nothing" } } }')
    server.call("Execute", request, [("traceparent", f"00-{TRACE}-{PARENT}-01")])
    (line,) = [line for line in server.lines() if line.get("request_id") == "first"]
    assert datetime.datetime.fromisoformat(line.pop("time")).tzinfo == datetime.UTC
    assert "nothing" in line.pop("message")
    assert "127.0.0.1" in line.pop("peer")
    assert isinstance(line.pop("seconds"), float)
    assert line == {
        "level": "debug",
        "rpc": "Execute",
        "reason": "object_not_found",
        "request_id": "first",
        "trace_id": TRACE,
    }


@pytest.mark.parametrize("client", ["sparsectl", "python"])
@pytest.mark.parametrize(("end", "sent"), [("", True), ("\nother: é", False)])
def test_a_client_passes_on_the_trace_of_its_environment(server, monkeypatch, client, end, sent):
    name, parent = secrets.token_hex(), f"00-{TRACE}-{PARENT}-01{end}"
    if client == "python":
        monkeypatch.setenv("TRACEPARENT", parent)
        with sparsed.connect(server.address) as gpu:
            assert name not in gpu
    else:
        sparsectl("--server", server.address, "stat", name, env={"TRACEPARENT": parent}, status=1)
    (line,) = [line for line in server.lines() if name in line["message"]]
    assert line.get("trace_id") == (TRACE if sent else None)


def test_each_batch_of_a_stream_has_its_own_id(server):
    requests = [batch(f'request_id: "{name}" {FILL}') for name in ("one", "two")]
    stream = [service.ExecuteStreamRequest(request=request) for request in requests]
    server.call("ExecuteStream", stream, [("x-request-id", "all")])
    lines = [line for line in server.lines() if line.get("rpc") == "ExecuteStream"]
    assert [line["request_id"] for line in lines] == ["one", "two", "all"]


@pytest.mark.parametrize(
    ("header", "valid"),
    [
        (f"00-{TRACE}-{PARENT}-00", True),
        (f"01-{TRACE}-{PARENT}-01-more", True),
        (f"00-{TRACE}-{PARENT}-01-more", False),
        (f"01-{TRACE}-{PARENT}-01more", False),
        (f"ff-{TRACE}-{PARENT}-01", False),
        (f"00-{TRACE.upper()}-{PARENT}-01", False),
        (f"00-{'0' * 32}-{PARENT}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (f"00-{TRACE}-{PARENT}-0x", False),
        (f"00_{TRACE}-{PARENT}-01", False),
        (f"00-{TRACE}", False),
        ("", False),
    ],
)
def test_only_a_valid_traceparent_gives_a_trace_id(server, header, valid):
    name = secrets.token_hex()
    metadata = [("traceparent", header), ("x-request-id", name)]
    assert server.call("ListObjects", service.ListObjectsRequest(), metadata).name == "OK"
    (line,) = [line for line in server.lines() if line.get("request_id") == name]
    assert line.get("trace_id") == (TRACE if valid else None)


def test_a_users_text_stays_within_its_field(server):
    request = batch(FILL)
    for request.request_id in (AWKWARD, "é" * 5000):
        server.call("Execute", request)
    *_, awkward, long = server.lines()
    assert (awkward["request_id"], awkward["level"]) == (AWKWARD, "debug")
    assert len(long["request_id"]) <= 255
    assert server.log.read_text().replace("\n", "").isprintable()


def test_text_has_the_same_fields_on_one_line(tmp_path):
    with Watched.start(tmp_path, "--log-level=debug", log_format="text") as server:
        request = batch(FILL)
        request.request_id = AWKWARD
        server.call("Execute", request, [("traceparent", f"00-{TRACE}-{PARENT}-01")])
        line = server.log.read_text().splitlines()[-1]
    assert line.isprintable()
    assert ' rpc="Execute"' in line
    assert f' trace_id="{TRACE}"' in line


def test_no_token_is_logged(tmp_path):
    known, unknown = secrets.token_hex(), secrets.token_hex()
    (tmp_path / "tokens").write_text(f"{known} physics read\n")
    with Watched.start(tmp_path, "--log-level=debug", "--tokens=tokens") as server:
        for server.token in (known, unknown):
            server.call("ListObjects", service.ListObjectsRequest())
    calls = [line.get("reason") for line in server.lines() if "rpc" in line]
    assert calls == [None, "unauthenticated"]
    assert known not in server.log.read_text()
    assert unknown not in server.log.read_text()


def test_what_grpc_itself_logs_is_json_too():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = run("sparsed", "--log-format=json", "--backend=cpu", "--listen", address, status=1)
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert lines[-1]["level"] == "critical"
    assert address in lines[-1]["message"]

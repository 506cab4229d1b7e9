"""A hostile request is refused before it takes memory or time, whatever its method and field."""

import contextlib
from pathlib import Path

import grpc
import numpy as np
import pytest
from caps import capped, capped_server
from conftest import Server
from google.protobuf.descriptor import FieldDescriptor
from wire import SERVICE, STREAMS, Wire, contents_of, fails, reason_of, request_for, values_in

from sparsed.v1 import service_pb2

# Parsed whole, most of these requests would take 100 MB or more.
LIMIT = 4 << 20
UNKNOWN = 100


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload=b""):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def nested(numbers, payload):
    for number in reversed(numbers):
        payload = field(number, payload)
    return payload


def many(item, size=LIMIT - 1000):
    return item * (size // len(item))


def floods(message, path=(), seen=None):
    """For each list in or below a message: its name, the path to it, and bytes that fill it."""
    seen = set() if seen is None else seen
    seen.add(message.full_name)
    for item in message.fields:
        repeated = getattr(item, "is_repeated", None)
        if item.label == FieldDescriptor.LABEL_REPEATED if repeated is None else repeated:
            if item.message_type and item.message_type.GetOptions().map_entry:
                keys = (field(item.number, field(1, b"%06d" % i)) for i in range(LIMIT // 11))
                yield item.full_name, path, b"".join(keys)
            elif item.type == FieldDescriptor.TYPE_INT64:
                yield item.full_name, path, field(item.number, many(b"\1"))
                yield item.full_name, path, many(varint(item.number << 3) + b"\1")
            elif item.type != FieldDescriptor.TYPE_DOUBLE:  # Those grow no larger.
                yield item.full_name, path, many(field(item.number))
        if item.message_type and item.message_type.full_name not in seen:
            yield from floods(item.message_type, (*path, item.number), seen)


@pytest.fixture(scope="module")
def small():
    with capped_server(f"--max-message-bytes={LIMIT}") as server:
        yield server
        assert Wire(server.address).compute("fill { shape: 2 value: 3 }").tolist() == [3, 3]


def refusal(server, method, payload, **options):
    """The reason and the message."""
    wire = Wire(server.address)
    path = method if "/" in method else f"/{SERVICE.full_name}/{method}"
    try:
        (reply,) = wire.channel.stream_stream(path)(iter([payload]), timeout=60, **options)
    except grpc.RpcError as error:
        return reason_of(error), error.details()
    assert method == "ExecuteStream"
    error = service_pb2.ExecuteStreamResponse.FromString(reply).error
    name = error.DESCRIPTOR.fields_by_name["reason"].enum_type.values_by_number[error.reason].name
    return name.removeprefix("ERROR_REASON_"), error.message


@pytest.mark.parametrize("method", STREAMS)
def test_a_flood_of_any_list_or_of_unknown_fields_is_refused(small, method):
    request = SERVICE.methods_by_name[method].input_type
    for name, path, payload in [("unknown", (), many(field(UNKNOWN))), *floods(request)]:
        with capped(small):
            reason, message = refusal(small, method, nested(path, payload))
        assert reason == "REQUEST_TOO_LARGE", name
        assert "--max-" in message


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
@pytest.mark.parametrize("method", ["Execute", "ExecuteStream", "Upload", "WriteChunk", "Prepare"])
def test_inflating_stops_at_the_limit(small, method, compression):
    with capped(small):
        reason, message = refusal(small, method, bytes(12 * LIMIT), compression=compression)
    assert reason == "REQUEST_TOO_LARGE"
    assert "--max-message-bytes" in message


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_requests_work(small, compression):
    wire = Wire(small.address, options=[("grpc.default_compression_algorithm", compression)])
    values = np.arange(300_000.0) % 1000
    wire.put("a" * 200, values)
    assert np.array_equal(wire.get("a" * 200), values)
    assert wire("GetObject", object={"name": "a" * 200}).object.entries == values.size
    step = {"sum": {"x": contents_of(values)}, "outputs": [{"encoding": "ENCODING_BYTES"}]}
    assert values_in(wire("Execute", steps=[step])) == values.sum()
    (reply,) = wire("ExecuteStream", request={"steps": [step]})
    assert values_in(reply.response) == values.sum()


def steps(text):
    return request_for("Execute", text).SerializeToString()


FILL = steps("steps { fill {} }")
LOOPS = "steps { repeat { max_turns: 1 " * 40 + "} }" * 40
LONG = b"n" * (LIMIT - 1000)
PAST_A_LIMIT = {
    "a message": (lambda: field(4, bytes(2 * LIMIT)), "RESOURCE_EXHAUSTED", "larger than max"),
    "steps": (lambda: many(FILL), "REQUEST_TOO_LARGE", "--max-steps"),
    "steps in a loop": (
        lambda: nested([1, 10], many(field(2))),
        "REQUEST_TOO_LARGE",
        "--max-steps",
    ),
    "nesting": (lambda: steps(LOOPS), "REQUEST_TOO_LARGE", "--max-nesting"),
    "depth": (lambda: nested([1] + [10, 2] * 10_000, b""), "INVALID_REQUEST", "is not a"),
    "groups": (lambda: b"\x7b" + many(field(1)) + b"\x7c", "INVALID_REQUEST", "is not a"),
    "an id": (
        lambda: field(1, field(1, LONG) + field(32)),
        "REQUEST_TOO_LARGE",
        "--max-name-bytes",
    ),
    "a name": (
        lambda: field(1, field(2, field(3, LONG)) + field(32)),
        "REQUEST_TOO_LARGE",
        "--max-name-bytes",
    ),
    "outputs": (
        lambda: field(1, field(2) * 20_000 + field(32)),
        "REQUEST_TOO_LARGE",
        "--max-steps",
    ),
    "a reply": (
        lambda: steps("steps { fill { shape: 100000000 } outputs { encoding: ENCODING_BYTES } }"),
        "REQUEST_TOO_LARGE",
        "--max-message-bytes",
    ),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_each_limit_on_a_request_refuses_it_cheaply(small, case):
    make, reason, text = PAST_A_LIMIT[case]
    payload = make()
    with capped(small):
        got, message = refusal(small, "Execute", payload)
    assert (got, text in message) == (reason, True), message


def test_the_largest_requests_that_make_sense_pass(small):
    wire = Wire(small.address)
    count = (LIMIT - 1000) // 8
    total = {"outputs": [{"encoding": "ENCODING_NUMBERS"}]}
    for values in ({"numbers": [1.0] * count}, {"integers": [1] * count}):
        step = total | {"sum": {"x": {"dense": {"shape": [count], "values": values}}}}
        (result,) = wire("Execute", steps=[step]).steps
        assert result.outputs[0].contents.dense.values.numbers == [count]
    one = {"dense": {"values": {"numbers": [1]}}}
    add = {"map": {"function": "FUNCTION_ADD", "operands": [one, one]}}
    assert len(wire("Execute", steps=[total | add] * 4096).steps) == 4096


def test_a_stream_goes_on_after_a_request_that_is_refused_unread(small):
    call = Wire(small.address).channel.stream_stream(f"/{SERVICE.full_name}/ExecuteStream")
    replies = call(iter([field(1, many(FILL)), b"\xff", field(1, FILL)]), timeout=60)
    kinds = [service_pb2.ExecuteStreamResponse.FromString(r).WhichOneof("result") for r in replies]
    assert kinds == ["error", "error", "response"]


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_the_services_that_need_no_token_are_bounded_too(small, compression):
    reflection = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    payload = many(field(UNKNOWN), 12 * LIMIT if compression else LIMIT)
    with capped(small):
        assert refusal(small, reflection, payload, compression=compression)[0] == "INVALID_ARGUMENT"
    check = Wire(small.address).channel.unary_unary("/grpc.health.v1.Health/Check")
    with capped(small), contextlib.suppress(grpc.RpcError):
        check(payload, timeout=60, compression=compression)


def test_a_caller_without_a_token_gets_nothing_large_read():
    Path("tokens").write_text("0123456789abcdef ours read")
    with Server("--tokens=tokens") as server:
        for method in STREAMS:
            assert refusal(server, method, many(field(UNKNOWN), 1 << 20))[0] == "UNAUTHENTICATED"


def test_a_queued_request_counts_as_the_memory_that_it_holds():
    request = (
        "steps { repeat { max_turns: 2147483647 steps { fill {} } } }" + "steps { fill {} }" * 4000
    )
    assert len(steps(request)) < 30_000
    with Server("--max-queued-bytes=200KB") as server, fails("QUEUE_FULL", "--max-queued-bytes"):
        Wire(server.address)("Execute", request)


QUEUED = [
    *("BeginUpload", "FinishUpload", "UpdateObject", "DeleteObject", "Prepare"),
    *("ReleasePrepared", "CloseSession", "CreateRegion", "ReleaseRegion"),
]


def test_so_does_every_other_call_that_waits_for_a_thread():
    with Server("--max-queued-bytes=200KB", "--data-dir=data") as server:
        for method in QUEUED:
            assert refusal(server, method, many(field(UNKNOWN), 30_000))[0] == "QUEUE_FULL", method


def test_an_open_upload_does_not_keep_its_header(small):
    wire = Wire(small.address)
    header = {"name": "a", "contents": contents_of([1.0])}
    header["order"] = {"persistent_names": ["n" * 1000] * 2000}
    with capped(small):
        uploads = [wire("BeginUpload", header=header).upload for _ in range(50)]
    for upload in uploads:
        assert not wire("FinishUpload", upload=upload).object.persistent

"""Calls the service as a generated client would: no retries, and nothing done behind one's back."""

import contextlib

import grpc
import numpy as np
import pytest
import scipy.sparse
from google.protobuf import descriptor_pb2, text_format

from sparsed.v1 import data_pb2, service_pb2

SERVICE = service_pb2.DESCRIPTOR.services_by_name["SparseService"]
_FILE = descriptor_pb2.FileDescriptorProto.FromString(service_pb2.DESCRIPTOR.serialized_pb)
# Whether each method's requests and replies are streamed.
STREAMS = {m.name: (m.client_streaming, m.server_streaming) for m in _FILE.service[0].method}

ENDLESS = "steps { repeat { max_turns: 2147483647 steps { fill { shape: 20000 } } } }"


def request_for(method, text="", **fields):
    """From Protobuf's text format, or from fields."""
    kind = getattr(service_pb2, SERVICE.methods_by_name[method].input_type.name)
    return text_format.Merge(text, kind(**fields))


def reason_of(error):
    reason = dict(error.trailing_metadata() or ()).get("sparsed-error-reason", "")
    return reason.removeprefix("ERROR_REASON_") or error.code().name


@contextlib.contextmanager
def fails(reason, text=""):
    """`reason` is one of the catalogue, or the code of a call that gRPC itself failed."""
    with pytest.raises(grpc.RpcError) as raised:
        yield
    assert reason_of(raised.value) == reason, raised.value.details()
    assert text in raised.value.details()


def contents_of(value):
    def array(elements, dtype=data_pb2.D_TYPE_F64):
        return {"dtype": dtype, "data": elements.tobytes()}

    if not scipy.sparse.issparse(value):
        value = np.asarray(value, float)
        return {"dense": {"shape": value.shape, "values": array(value)}}
    return {
        "sparse": {
            "rows": value.shape[0],
            "columns": value.shape[1],
            "offsets": array(value.indptr.astype(np.int32), data_pb2.D_TYPE_I32),
            "column_indices": array(value.indices.astype(np.int32), data_pb2.D_TYPE_I32),
            "values": array(value.data.astype(float)),
        }
    }


class Wire:
    def __init__(self, address, token=None, credentials=None, options=()):
        options = [
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.max_receive_message_length", -1),
            *options,
        ]
        self.channel = (
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        )
        self.metadata = [("authorization", f"Bearer {token}")] if token else []

    def rpc(self, method):
        sends, receives = ("stream" if many else "unary" for many in STREAMS[method])
        reply = getattr(service_pb2, SERVICE.methods_by_name[method].output_type.name)
        return getattr(self.channel, f"{sends}_{receives}")(
            f"/{SERVICE.full_name}/{method}", lambda m: m.SerializeToString(), reply.FromString
        )

    def __call__(self, method, text="", timeout=60, **fields):
        """Sends one request, and returns the reply or a list of them."""
        request = request_for(method, text, **fields)
        sends, receives = STREAMS[method]
        reply = self.rpc(method)(iter([request]) if sends else request, timeout, self.metadata)
        return list(reply) if receives else reply

    def start(self, text, **fields):
        """An Execute, as a future."""
        return self.rpc("Execute").future(request_for("Execute", text, **fields), 60, self.metadata)

    def put(self, name, value, **header):
        return self(
            "Upload", header={"name": name, "contents": contents_of(value), **header}
        ).object

    def get(self, name):
        """The values of an f64 object."""
        chunks = self("Download", object={"name": name})
        values = [c.data for c in chunks[1:] if c.place.array == data_pb2.ARRAY_FIELD_VALUES]
        return np.frombuffer(b"".join(values))

    def compute(self, operation, **fields):
        steps = "steps { outputs { encoding: ENCODING_BYTES } " + operation + " }"
        return values_in(self("Execute", steps, **fields))

    def names(self):
        return [item.name for item in self("ListObjects").objects]

    def info(self):
        return self("GetServerInfo")

    def healthy(self):
        serving = b"\x08\x01"
        return self.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == serving


def values_in(reply):
    return np.frombuffer(reply.steps[-1].outputs[0].contents.dense.values.data)

#!/usr/bin/env python3
"""Times start-up, listing, eviction and freeing with many small objects, on the CPU backend.

Prints a JSON object for each case and count, with its median time.
"""

import argparse
import contextlib
import hashlib
import json
import os
import statistics
import struct
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

from sparsed.v1 import data_pb2, service_pb2

ROUNDS = 3
# What a scalar counts as.
OBJECT_BYTES = 512
STEPS_PER_BATCH = 4000
HANDLES_PER_DROP = 4096

Times = dict[str, list[float]]


class Server:
    """Bare gRPC, so that the time is the server's."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._channel = channel

    def call(self, method: str, **fields: Any) -> Any:
        request = getattr(service_pb2, f"{method}Request")(**fields).SerializeToString()
        reply: bytes = self._channel.unary_unary(f"/sparsed.v1.SparseService/{method}")(request)
        return getattr(service_pb2, f"{method}Response").FromString(reply)

    def make(self, count: int, session: str = "") -> list[str]:
        step = {"fill": {}, "outputs": [{"keep": True}]}
        handles = []
        for first in range(0, count, STEPS_PER_BATCH):
            steps = [step] * min(STEPS_PER_BATCH, count - first)
            reply = self.call("Execute", steps=steps, session=session)
            handles += [result.outputs[0].object.handle for result in reply.steps]
        return handles

    def objects(self) -> list[data_pb2.ObjectInfo]:
        page = self.call("ListObjects")
        found = list(page.objects)
        while page.next_page_token:
            page = self.call("ListObjects", page_token=page.next_page_token)
            found += page.objects
        return found

    def take_room_of(self, count: int) -> None:
        self.call("Execute", steps=[{"fill": {"shape": [count * OBJECT_BYTES // 8]}}])

    def objects_in_memory(self) -> int:
        used: int = self.call("GetServerInfo").memory_used
        return used // OBJECT_BYTES


@contextlib.contextmanager
def started(program: str, folder: Path, *flags: str) -> Iterator[Server]:
    address = f"unix:{folder}/socket"
    reader, writer = os.pipe()
    words = [program, "--backend=cpu", "--log-level=error", f"--listen={address}", *flags]
    with subprocess.Popen([*words, f"--ready-fd={writer}"], pass_fds=[writer]) as process:
        try:
            os.close(writer)
            with os.fdopen(reader) as lines:
                assert lines.read(), "the server did not start"
            with grpc.insecure_channel(address) as channel:
                yield Server(channel)
        finally:
            process.kill()


@contextlib.contextmanager
def timed(times: Times, case: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    times[case].append(1e3 * (time.perf_counter() - start))


def write_stored(objects: Path, name: str) -> None:
    """A scalar, as docs/storage.md lays it out. A server would sync each file, which takes long."""
    metadata = {"sha256": "0" * 64, "format_version": "1", "format": "dense"}
    metadata |= {"namespace": "default", "name": name, "id": name, "written": str(time.time_ns())}
    values = {"dtype": "F64", "shape": [], "data_offsets": [0, 8]}
    header = json.dumps({"__metadata__": metadata, "values": values}, separators=(",", ":"))
    whole = struct.pack("<Q", len(header)) + header.encode() + struct.pack("<d", 1)
    whole = whole.replace(b"0" * 64, hashlib.sha256(whole).hexdigest().encode(), 1)
    stem = hashlib.sha256(f"default/{name}".encode()).hexdigest()
    (objects / f"{stem}.safetensors").write_bytes(whole)


def with_data_dir(program: str, folder: Path, count: int, times: Times) -> None:
    few = count // 100
    flags = f"--data-dir={folder}", f"--memory-limit={(count + few + 1) * OBJECT_BYTES}"
    with contextlib.ExitStack() as stack:
        with timed(times, "start"):
            server = stack.enter_context(started(program, folder, *flags))
        with timed(times, "list"):
            stored = server.objects()
        assert len(stored) == count

        # These are older, but must stay: the host has no room for them.
        server.make(count)
        for info in stored[:few]:
            server.call("Execute", steps=[{"sum": {"x": {"handle": info.handle}}}])
        with timed(times, "evict_a_hundredth"):
            server.take_room_of(few + 1)
        assert server.objects_in_memory() == count


def in_memory(program: str, folder: Path, count: int, times: Times) -> None:
    room = count * OBJECT_BYTES
    flags = f"--memory-limit={room}", f"--host-memory-limit={room}"
    with started(program, folder, *flags) as server:
        session = server.call("OpenSession", lease_seconds=3600).session
        server.make(count, session)
        with timed(times, "free_by_session"):
            server.call("CloseSession", session=session)
        assert server.objects_in_memory() == 0

        handles = server.make(count)
        with timed(times, "evict_all"):
            server.take_room_of(count)
        assert server.objects_in_memory() == 0
        with timed(times, "free_by_handle"):
            for first in range(0, count, HANDLES_PER_DROP):
                server.call("DropObjects", handles=handles[first : first + HANDLES_PER_DROP])
        assert server.call("GetServerInfo").objects == 0


def measure(program: str, count: int) -> dict[str, float]:
    times: Times = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "objects").mkdir()
        for i in range(count):
            write_stored(folder / "objects", str(i))
        for _ in range(ROUNDS):
            with_data_dir(program, folder, count, times)
            in_memory(program, folder, count, times)
    return {case: statistics.median(each) for case, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", nargs="?", default="sparsed", help="the path of sparsed")
    parser.add_argument("count", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--commit", help="for the rows; by default git's HEAD")
    given = parser.parse_args()
    commit = given.commit or subprocess.check_output(
        ["git", "rev-parse", "--short", "HEAD"], cwd=Path(__file__).parent, text=True
    )
    with tempfile.TemporaryDirectory() as folder, started(given.server, Path(folder)) as server:
        about = {"gpu": server.call("GetServerInfo").device, "commit": commit.strip()}
    for count in given.count:
        for case, ms in measure(given.server, count).items():
            row = {"suite": "many-objects", "case": f"{case}-{count}", "dtype": "f64"}
            print(json.dumps(row | {"ours_us": round(1e3 * ms), "peers_us": {}} | about))


if __name__ == "__main__":
    main()

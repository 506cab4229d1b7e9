import hashlib
import os
import random
import re
import resource
import shutil
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest
import scipy.sparse
from conftest import NEEDS_GPU, Server, run, sparsectl, wait_until
from wire import Wire, fails

from sparsed.v1 import data_pb2

FIXTURES = Path(__file__).parent / "stored"
# Starting CUDA 200 times would take minutes, and the disk does not know the backend.
KILLS = 10 if NEEDS_GPU else 200
NAMES = ["a", "b", "../c", "d\n"]


def array_for(version):
    return np.arange(1 + version * 7919 % 40_000) + float(version)


class Writer:
    """Changes its own names until the server dies. They then hold `done`, or else `attempted`."""

    def __init__(self, prefix):
        self.names = [prefix + name for name in NAMES]
        self.done = self.attempted = {}
        self.acknowledged = 0

    def change(self, wire, choices):
        name, other = choices.sample(self.names, 2)
        version = choices.randrange(1 << 30)
        after = {key: value for key, value in self.done.items() if key != name}
        kind = choices.choice(["put", "put", "rename", "delete", "pass"])
        if kind == "put" or name not in self.done:
            self.attempted = after | {name: version}
            wire.put(name, array_for(version), persist=True)
        elif kind == "rename":
            self.attempted = after | {other: self.done[name]}
            wire("UpdateObject", object={"name": name}, name=other)
        elif kind == "delete":
            self.attempted = after
            wire("DeleteObject", object={"name": name})
        else:
            self.attempted = after
            wire.put(name, [0.0], transient=True)
        self.done = self.attempted
        self.acknowledged += 1

    def work(self, wire, seed, begun):
        choices = random.Random(seed)
        try:
            while True:
                self.change(wire, choices)
                begun.set()
        except grpc.RpcError as error:
            self.ending = error.code()

    def check(self, wire):
        found = {name: wire.get(name) for name in wire.names() if name in self.names}
        versions = {name: int(values[0]) for name, values in found.items()}
        assert versions in (self.done, self.attempted)
        for name, values in found.items():
            assert np.array_equal(values, array_for(versions[name]))
        self.done = self.attempted = versions


def test_kills_at_random_moments_lose_no_acknowledged_write_and_show_no_half_object():
    choices = random.Random(1)
    writers = [Writer("x"), Writer("y")]
    interrupted = 0
    for _ in range(KILLS):
        with Server("--data-dir=data") as server:
            wire = Wire(server.address)
            assert wire.info().damaged_files == 0
            assert len(os.listdir("data/objects")) == len(wire.names())
            begun = threading.Event()
            threads = []
            for writer in writers:
                writer.check(wire)
                work = (wire, choices.random(), begun)
                threads.append(threading.Thread(target=writer.work, args=work))
            for thread in threads:
                thread.start()
            assert begun.wait(60)
            threading.Event().wait(choices.uniform(0, 0.02))
            server.process.kill()
            server.wait()
            for thread in threads:
                thread.join()
            wire.channel.close()
        assert {writer.ending for writer in writers} == {grpc.StatusCode.UNAVAILABLE}
        interrupted += any(Path("data/objects").glob("*.partial"))
    assert min(writer.acknowledged for writer in writers) > 0
    assert interrupted > 0 or NEEDS_GPU, "no kill came in the middle of a write"


def test_a_full_disk_fails_the_put_and_keeps_the_old_object():
    with Server("--data-dir=data") as server:
        wire = Wire(server.address)
        old = wire.put("a", [1.0, 2.0], persist=True)
        wire.put("big", np.ones(100_000))
        before = wire.info().memory_used
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        with fails("DISK_FULL"):
            wire.put("a", np.ones(100_000), persist=True)
        with fails("DISK_FULL"):
            wire("UpdateObject", object={"name": "big"}, name="a", persist=True)
        assert wire("GetObject", object={"name": "a"}).object == old
        steps = 'steps { fill {} outputs { name: "a" } } steps { fill { shape: 100000 } outputs '
        with fails("DISK_FULL"):
            wire("Execute", steps + '{ name: "b" persist: true } }')
        assert wire("GetObject", object={"name": "a"}).object == old
        assert wire.names() == ["a", "big"]
        assert wire.info().memory_used == before
        assert len(os.listdir("data/objects")) == 1
    with Server("--data-dir=data") as server:
        assert list(Wire(server.address).get("a")) == [1, 2]


def test_health_is_red_and_nothing_changes_while_the_directory_is_gone():
    with Server("--data-dir=data") as server:
        wire = Wire(server.address)
        wire.put("a", [1.0], persist=True)
        assert wire.healthy()
        os.rename("data", "away")
        with fails("INTERNAL", "the data directory is gone"):
            wire("DeleteObject", object={"name": "a"})
        wait_until(lambda: not wire.healthy())
        assert "its data directory is gone" in server.ctl("health", status=1).stderr
        assert list(wire.get("a")) == [1]
        os.rename("away", "data")
        wait_until(wire.healthy)
    assert "the data directory is gone" in server.log
    with Server("--data-dir=data") as server:
        assert list(Wire(server.address).get("a")) == [1]


def test_an_upload_keeps_a_name_persistent_and_a_stop_counts_those_that_are_not():
    with Server("--data-dir=data") as server:
        wire = Wire(server.address)
        for name in ("stays", "ends"):
            wire.put(name, [1.0], persist=True)
        assert wire.put("stays", [2.0]).persistent
        assert not wire.put("ends", [2.0], transient=True).persistent
        with fails("INVALID_REQUEST", "both persist and transient"):
            wire.put("stays", [3.0], persist=True, transient=True)
        for name in ("never", ""):
            wire.put(name, [1.0])
    assert "2 named objects were not persistent" in server.log
    with Server("--data-dir=data") as server:
        wire = Wire(server.address)
        assert (wire.names(), list(wire.get("stays"))) == (["stays"], [2])
    assert "not persistent" not in server.log


def test_a_directory_of_version_1_opens_whole():
    shutil.copytree(FIXTURES / "version-1", "data")
    Path("tokens").write_text(f"{'t' * 16} default read\n{'u' * 16} robots read\n")
    with Server("--data-dir=data", "--tokens=tokens") as server:
        wire = Wire(server.address, "t" * 16)
        listed = wire("ListObjects").objects
        assert [item.name for item in listed] == ["x", "A", "größe/π", "W"]
        assert {(i.persistent, i.location) for i in listed} == {(True, data_pb2.LOCATION_DISK)}
        assert list(wire.compute('spmv { a { name: "A" } x { name: "x" } }')) == [7, 6, 19]
        new = "values { dense { shape: 3 values { numbers: [10, 20, 40] } } }"
        steps = f"""
            steps {{ id: "B" with_values {{
              a {{ name: "größe/π" }} order: VALUE_ORDER_AS_UPLOADED {new} }} }}
            steps {{ spmv {{ a {{ step: "B" }} x {{ name: "x" }} }}
                     outputs {{ encoding: ENCODING_NUMBERS }} }}"""
        assert wire("Execute", steps).steps[0].outputs[0].contents.dense.values.numbers == [40, 150]
        header, *chunks = wire("Download", object={"name": "W"})
        assert (header.object.shape, header.object.block_size) == ([8, 16], 8)
        assert [c.data for c in chunks[:2]] == [np.int32([0, 1]).tobytes(), np.int32(1).tobytes()]
        assert list(np.frombuffer(chunks[2].data, np.float16)) == list(range(64))
        assert list(Wire(server.address, "u" * 16).get("x")) == [-1]
        assert wire.info().damaged_files == 0


def test_a_rename_that_version_1_left_half_done_is_finished():
    shutil.copytree(FIXTURES / "version-1", "data")
    objects = Path("data/objects")
    whole = set(objects.iterdir())
    (old_id,) = re.findall(rb'"replaces":"(\w+)"', b"".join(map(Path.read_bytes, whole)))

    def path_of(name):
        return objects / (hashlib.sha256(f"default/{name}".encode()).hexdigest() + ".safetensors")

    # The file under the former name, which a crash left behind. A start reads only its header.
    old = path_of("x").read_bytes().replace(b'"name":"x"', b'"name":"y"')
    path_of("y").write_bytes(re.sub(rb'"id":"\w+"', b'"id":"%s"' % old_id, old))
    with Server("--data-dir=data") as server:
        wire = Wire(server.address)
        assert (wire.names(), wire.info().damaged_files) == (["x", "A", "größe/π", "W"], 0)
    assert set(objects.iterdir()) == whole


def test_a_damaged_file_is_set_aside_and_reported():
    with Server("--data-dir=data") as server:
        for name, size in [("cut", 1000), ("flipped", 2000), ("sound", 3000)]:
            Wire(server.address).put(name, np.ones(size), persist=True)
    cut, flipped, _ = sorted(Path("data/objects").iterdir(), key=lambda path: path.stat().st_size)
    os.truncate(cut, 4096)
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"\0")
    with Server("--data-dir=data") as server:
        wire = Wire(server.address)
        with fails("OBJECT_DAMAGED", 'the file of "flipped" is damaged: its checksum is wrong'):
            wire.get("flipped")
        assert wire.names() == ["sound"]
        assert wire.get("sound").sum() == 3000
        assert wire.info().damaged_files == 2
    assert all(str(path.resolve()) in server.log for path in Path("data/damaged").iterdir())


@pytest.mark.parametrize("value", [np.eye(2), scipy.sparse.csr_matrix([[0, 2], [3, 0]])])
def test_sparsectl_reads_a_stored_file_without_a_server(value):
    with Server("--data-dir=data") as server:
        Wire(server.address).put("a", value, persist=True)
    sparsectl("convert", *Path("data/objects").iterdir(), "-o", "a.npy")
    assert not (np.load("a.npy") != value).any()


def test_two_servers_cannot_share_a_directory_and_a_file_is_none():
    second = ["sparsed", "--backend=cpu", "--listen=unix:s"]
    with Server("--data-dir=deep/data/"):
        assert "another sparsed" in run(*second, "--data-dir=deep/data", status=1).stderr
    assert Path("deep/data").stat().st_mode & 0o077 == 0
    Path("file").touch()
    assert '--data-dir "file"' in run(*second, "--data-dir=file", status=1).stderr


def test_without_a_directory_an_upload_is_refused_at_its_header(server):
    header = {"name": "a", "persist": True, "contents": {"dense": {"shape": [1 << 40]}}}
    with fails("NOT_OFFERED", "--data-dir"):
        Wire(server.address)("BeginUpload", header=header)

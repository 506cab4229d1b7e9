"""When work starts over, and what a write leaves: one table for the C++ and the Python client."""

import contextlib
import itertools
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from conftest import BIN, ENVIRONMENT
from google.protobuf import text_format
from several_servers import Cluster, name_on
from wire import Wire

import sparsed
from sparsed import errors
from sparsed.v1 import service_pb2

REPLICA = Path(__file__).parent / "stored/version-1-replica"
BATCHES = {
    "read": 'steps { sum { x { name: "x" } } }',
    "bind": 'steps { fill { value: 2 } outputs { name: "y" } }',
    "bind_transient": 'steps { fill { value: 2 } outputs { name: "y" persist: false } }',
    "miss": 'steps { sum { x { name: "absent" } } }',
    "overflow": "steps { fill { shape: 1000000000 } }",
}


class Scenario(NamedTuple):
    """Both servers begin with "x", and with a persistent "y" of 1."""

    # What each attempt does. A word is one of BATCHES, a reason to fail with, or an event.
    attempts: list[str]
    # Where they run: A is the server of the first.
    servers: str
    outcome: str = "OK"
    reads: str = ""
    writes: str = ""
    # Each copy of "y" afterwards, on the servers that are up: its server, value and persistence.
    left: tuple = (("A", 1, True), ("B", 1, True))


ON_A, ON_B = (("A", 2, True),), (("B", 2, True),)
SCENARIOS = {
    "a lost server": Scenario(["kill read", "read"], "AB", reads="x", left=(("B", 1, True),)),
    "a stopping server": Scenario(["SHUTTING_DOWN", "read"], "AB", reads="x"),
    "every server keeps failing": Scenario(["SHUTTING_DOWN"] * 6, "", "SHUTTING_DOWN"),
    "a lost device": Scenario(["DEVICE_LOST"], "A", "DEVICE_LOST"),
    "a fault of the request": Scenario(["INVALID_REQUEST"], "A", "INVALID_REQUEST"),
    "a full server": Scenario(["overflow", "read"], "AB"),
    "a full quota": Scenario(["QUOTA_EXCEEDED", "read"], "AB"),
    "every server is full": Scenario(["overflow", "overflow"], "AB", "OUT_OF_MEMORY"),
    "an operand that leaves": Scenario(["delete_x read", "read"], "AB", reads="x"),
    "a miss of its own": Scenario(["miss"], "A", "OBJECT_NOT_FOUND", reads="x"),
    "a miss after a restart": Scenario(["restart OBJECT_NOT_FOUND", "read"], "AB"),
    "a write": Scenario(["bind"], "A", writes="y", left=ON_A),
    "a write that binds twice": Scenario(["bind bind"], "A", writes="y", left=ON_A),
    "a write that binds nothing": Scenario(["read"], "A", writes="y"),
    "a write where the name is not": Scenario(["delete_y bind"], "A", writes="y", left=ON_A),
    "a write that ends persistence": Scenario(
        ["bind_transient"], "A", writes="y", left=(("A", 2, False),)
    ),
    "a write on a full server": Scenario(["overflow", "bind"], "AB", writes="y", left=ON_B),
    "a write that fails late": Scenario(
        ["bind overflow"], "A", "OUT_OF_MEMORY", writes="y", left=ON_A
    ),
    "a write on a lost server": Scenario(
        ["kill bind"], "A", "UNAVAILABLE", writes="y", left=(("B", 1, True),)
    ),
    "a write that a restart loses": Scenario(
        ["bind_transient restart"], "A", "UNAVAILABLE", writes="y", left=(("B", 1, True),)
    ),
    "a write that a restart keeps": Scenario(["bind restart"], "A", writes="y", left=ON_A),
    "a write that a later one overtakes": Scenario(
        ["bind put_elsewhere"], "A", writes="y", left=(("B", 3, True),)
    ),
    "a write that ends after a later one": Scenario(
        ["put_elsewhere bind"], "A", writes="y", left=ON_A
    ),
}


def in_cpp(servers, reads, writes, attempt):
    words = [BIN / "cluster_worker", servers, reads, writes]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(words, env=ENVIRONMENT, **pipes) as worker:
        while not (line := worker.stdout.readline().strip()).startswith("end "):
            assert line, "the worker has died"
            for action in attempt(line):
                print(action, file=worker.stdin)
                if worker.stdout.readline() != "ok\n":
                    break
            else:
                print(file=worker.stdin)
    return line.removeprefix("end ")


def in_python(servers, reads, writes, attempt):
    def work(gpu, *_):
        for action in attempt(gpu.server_id):
            if action in errors._BY_REASON:
                raise errors._BY_REASON[action]("as the scenario says")
            request = text_format.Parse(action, service_pb2.ExecuteRequest())
            gpu._executor.send(request, None, sparsed._retry.UNDER_ID)

    with sparsed.cluster(servers, retry_seconds=10) as cluster:
        try:
            cluster.run(work, *reads.split(), writes=writes.split())
        except errors.SparsedError as error:
            unavailable = isinstance(error, errors.UnavailableError)
            return "UNAVAILABLE" if unavailable and "UNSPECIFIED" in error.reason else error.reason
    return "OK"


@pytest.fixture
def cluster(in_scratch_folder):
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack)
        for name in "ab":
            cluster.start(name)
        yield cluster


def copies(cluster, name):
    """By the word of each server that is up."""
    found = {}
    for server_id, server in cluster.servers.items():
        if server.process.poll() is None and name in (wire := Wire(server.address)).names():
            info = wire("GetObject", object={"name": name}).object
            found[server_id] = wire.get(name)[0], info.persistent
    return found


@pytest.mark.parametrize("run", [in_cpp, in_python])
@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_both_clients_do_the_same(cluster, scenario, run):
    cluster.put("x", 1, "--replicas=2", "--persist")
    cluster.put("y", 1, "--replicas=2", "--persist")
    visited = []

    def attempt(server):
        visited.append(server)
        for word in scenario.attempts[len(visited) - 1].split():
            if word in ("kill", "restart"):
                cluster.kill(server)
                if word == "restart":
                    cluster.start(server)
            elif word.startswith("delete_"):
                cluster[server].ctl("rm", word.removeprefix("delete_"))
            elif word == "put_elsewhere":
                cluster.put("y", 3, "--affinity", name_on("ab".replace(server, ""), "ab"))
            else:
                yield BATCHES.get(word, f"ERROR_REASON_{word}")

    outcome = run(cluster.addresses(), scenario.reads, scenario.writes, attempt)
    role = {server: "A" if server == visited[0] else "B" for server in "ab"}
    assert outcome.removeprefix("ERROR_REASON_") == scenario.outcome
    if scenario.servers:
        assert "".join(map(role.get, visited)) == scenario.servers
    else:  # Each is tried, and none more than three times.
        assert (set(visited), max(map(visited.count, "ab"))) == (set("ab"), 3)
    left = sorted((role[server], *copy) for server, copy in copies(cluster, "y").items())
    assert tuple(left) == scenario.left


@contextlib.contextmanager
def put_in_cpp(cluster):
    def put(value, server, *replicas):
        np.save(f"{value}.npy", [float(value)])
        flags = [f"--replicas={count}" for count in replicas]
        cluster.ctl("put", f"{value}.npy", "--name=v", "--affinity", name_on(server, "ab"), *flags)

    yield put


@contextlib.contextmanager
def put_in_python(cluster):
    with sparsed.cluster(cluster.addresses()) as servers:
        yield lambda value, server, replicas=1: servers.put(
            [float(value)], "v", affinity=name_on(server, "ab"), replicas=replicas
        )


@pytest.mark.parametrize(
    "clients", itertools.combinations_with_replacement([put_in_cpp, put_in_python], 2)
)
def test_of_writes_at_the_same_time_exactly_one_is_left(cluster, clients):
    with clients[0](cluster) as one, clients[1](cluster) as two, ThreadPoolExecutor() as pool:
        for turn in range(0, 40, 2):
            wide = turn % 4 == 0
            writes = pool.submit(one, turn, "a"), pool.submit(two, turn + 1, "b", 1 + wide)
            for write in writes:
                write.result()
            assert copies(cluster, "v") in (
                {"a": (turn, False)},
                dict.fromkeys("ab" if wide else "b", (turn + 1, False)),
            )


@pytest.mark.parametrize("client", [put_in_cpp, put_in_python])
def test_a_later_write_wins_and_keeps_the_name_persistent_wherever_it_lands(cluster, client):
    wire = Wire(cluster["a"].address)
    copy = {"handle": wire.put("", [0.0]).handle}
    wire("UpdateObject", object=copy, name="v", persist=True, sequence=1 << 61, version="f")
    cluster.kill("a")
    cluster.start("a")
    with client(cluster) as put:
        for value, server in enumerate("bab", 1):
            put(value, server)
            assert copies(cluster, "v") == {server: (value, True)}


@pytest.mark.parametrize("client", [put_in_cpp, put_in_python])
def test_replicas_that_were_stored_without_a_sequence_agree_and_can_be_replaced(cluster, client):
    for server in "ab":
        cluster.kill(server)
        shutil.copytree(REPLICA, f"data-{server}", dirs_exist_ok=True)
        cluster.start(server)
    assert len(cluster.json("stat", "v")["servers"]) == 2
    with sparsed.cluster(cluster.addresses()) as servers:
        assert servers["v"].version == "f3a9c1d07b5e48a2906c1e7d4b28f5a6"
        assert list(servers.get("v")) == [1, 2]
    with client(cluster) as put:
        put(3, "b")
    assert copies(cluster, "v") == {"b": (3, True)}

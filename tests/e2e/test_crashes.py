"""Changes of many persistent names, and kills in the middle of them."""

import os
import random
import resource
import threading
from pathlib import Path

import grpc
import pytest
from conftest import Server
from wire import Wire

# The disk does not know the backend, and CUDA takes long to start.
FLAGS = {"backend": "cpu"}
KILLS = int(os.environ.get("SPARSED_TEST_KILLS", "500"))
NAMES = [f"v{i}" for i in range(24)]


def bind(wire, values, persist):
    """In one batch. `persist` has the names for which the request says whether to."""
    steps = [
        {"fill": {"value": value}, "outputs": [{"name": name, "persist": persist.get(name)}]}
        for name, value in values.items()
    ]
    wire("Execute", steps=steps)


def stored(wire):
    names = wire.names()
    output = {"encoding": "ENCODING_NUMBERS"}
    steps = [{"sum": {"x": {"name": name}}, "outputs": [output]} for name in names]
    results = wire("Execute", steps=steps).steps if names else []
    numbers = [result.outputs[0].contents.dense.values.numbers[0] for result in results]
    return dict(zip(names, numbers, strict=True))


class Writer:
    """Changes names until the server dies. The disk then holds `done`, or else `attempted`."""

    def __init__(self):
        self.done = self.attempted = {}
        self.choices = random.Random(1)

    def change(self, wire):
        choices, after = self.choices, dict(self.done)
        name, other = choices.sample(NAMES, 2)
        kind = choices.choice(["batch", "batch", "rename", "delete"])
        if kind == "batch" or name not in after:
            # Rebinds some names, adds others, and takes some off the disk.
            values = {name: choices.randrange(1 << 30) for name in choices.sample(NAMES, 16)}
            persist = {name: True for name in values if name not in after}
            persist |= dict.fromkeys(choices.sample(list(values), 3), False)
            self.attempted = {k: v for k, v in (after | values).items() if persist.get(k, True)}
            bind(wire, values, persist)
        elif kind == "rename":
            after[other] = after.pop(name)
            self.attempted = after
            wire("UpdateObject", object={"name": name}, name=other)
        else:
            del after[name]
            self.attempted = after
            wire("DeleteObject", object={"name": name})
        self.done = self.attempted

    def work(self, wire):
        while True:
            self.change(wire)


@pytest.mark.timeout(300 + KILLS)
def test_kills_at_random_moments_leave_all_of_the_old_state_or_all_of_the_new():
    writer, moments = Writer(), random.Random(2)
    journal = Path("data/objects/sparsed.journal")
    journals_left = 0
    for kill in range(KILLS + 1):
        with Server("--data-dir=data", **FLAGS) as server:
            wire = Wire(server.address)
            found = stored(wire)
            assert found in (writer.done, writer.attempted)
            assert len(os.listdir("data/objects")) == len(found)
            if kill == KILLS:
                break
            writer.done = writer.attempted = found
            ended = threading.Event()

            def strike(delay, aims, process=server.process, ended=ended):
                ended.wait(delay)
                # Most of a batch's time goes into writing files, so half the kills await a commit.
                while aims and not journal.exists() and not ended.is_set():
                    pass
                process.kill()

            killer = threading.Thread(target=strike, args=(moments.uniform(0, 0.03), kill % 2))
            killer.start()
            try:
                with pytest.raises(grpc.RpcError) as raised:
                    writer.work(wire)
            finally:
                ended.set()
                killer.join()
            server.wait()
            wire.channel.close()
            assert raised.value.code() == grpc.StatusCode.UNAVAILABLE
        journals_left += journal.exists()
    assert journals_left > 0, "no kill came in the middle of a commit"


def test_a_batch_rebinds_more_persistent_names_than_the_server_has_descriptors():
    names = [f"v{i}" for i in range(300)]
    with Server("--data-dir=data", **FLAGS) as server:
        wire = Wire(server.address)
        bind(wire, dict.fromkeys(names, 1), dict.fromkeys(names, True))
        limit = len(os.listdir(f"/proc/{server.process.pid}/fd")) + 16
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (limit, limit))
        bind(wire, dict.fromkeys(names, 2), {})
        assert len(os.listdir("data/objects")) == len(names)
    with Server("--data-dir=data", **FLAGS) as server:
        assert stored(Wire(server.address)) == dict.fromkeys(names, 2)

"""How the server ends: after a fault, under its watchdog, and when it is asked to."""

import signal

import numpy as np
import pytest
import scipy.sparse
from conftest import Server, wait_until
from wire import ENDLESS, Wire, contents_of, fails, values_in

# In sparsed_faulty, every fill misbehaves.
FAULT = "steps { fill { value: 1 } }"
HANG = "steps { fill { value: 2 } }"
LOOP = (
    'steps { repeat { max_turns: 2147483647 steps { spmv { a { name: "A" } x { name: "x" } } } } }'
)


def start_running(wire, request, count=1):
    running = wire.start(request)
    wait_until(lambda: wire.info().queued_requests == count)
    return running


@pytest.mark.parametrize(("culprit", "cause"), [(FAULT, "illegal"), (HANG, "--watchdog-seconds")])
def test_a_lost_device_ends_the_process_and_the_next_has_the_persistent_matrices(culprit, cause):
    watchdog = f"--watchdog-seconds={2 if culprit == HANG else 0}"
    with Server("--data-dir=data", watchdog, program="sparsed_faulty") as server:
        wire = Wire(server.address)
        wire.put("A", scipy.sparse.csr_matrix([[1, 2], [0, 3]]), persist=True)
        wire.put("x", [1, 1], persist=True)
        bystander = start_running(wire, LOOP)
        assert wire.healthy()
        guilty = wire.start(culprit)
        with fails("DEVICE_LOST", cause):
            bystander.result()
        wait_until(lambda: not wire.healthy())
        with fails("DEVICE_LOST"):
            wire.names()
        with fails("DEVICE_LOST" if culprit == FAULT else "UNAVAILABLE"):
            guilty.result()
        assert server.wait() == 1
    assert cause in server.log
    with Server("--data-dir=data") as server:
        assert list(Wire(server.address).compute('spmv { a { name: "A" } x { name: "x" } }')) == [
            3,
            3,
        ]


def test_the_watchdog_leaves_a_long_loop_alone():
    with Server("--watchdog-seconds=1") as server:
        wire = Wire(server.address)
        with fails("DEADLINE_EXCEEDED"):
            wire("Execute", ENDLESS, timeout=1.5)
        assert wire.healthy()


def test_sigterm_lets_work_under_way_finish_and_refuses_more():
    count = """steps { outputs { encoding: ENCODING_BYTES } repeat { max_turns: 50000
        carried { name: "n" initial { dense { values { numbers: 0 } } } next { step: "m" } }
        steps { id: "m" map {
          function: FUNCTION_ADD operands { variable: "n" } operands { number: 1 } } } } }"""
    with Server("--data-dir=data", "--drain-seconds=600") as server:
        wire = Wire(server.address)
        header = {"name": "late", "persist": True, "contents": {"dense": {"shape": [1]}}}
        upload = wire("BeginUpload", header=header).upload
        counting = wire.start(count, request_id="count")
        wait_until(lambda: counting.done() or wire("GetProgress", request_id="count").running)
        server.process.terminate()
        wait_until(lambda: not wire.healthy())
        with fails("SHUTTING_DOWN"):
            wire.compute("fill {}")
        with fails("SHUTTING_DOWN"):
            wire("BeginUpload", header={"contents": contents_of([1])})
        assert list(values_in(counting.result())) == [50000]
        wire("WriteChunk", upload=upload, place={"array": 1}, data=np.float64(4).tobytes())
        assert wire("FinishUpload", upload=upload).object.persistent
        assert server.wait() == 0


def test_an_idle_server_stops_at_once_after_a_large_reply():
    # gRPC's own shutdown would be held up most times, but not each.
    for _ in range(3):
        with Server(listen="unix:socket", backend="cpu") as server:
            server.ctl("gen", "ones", "--size=100000", "-o", "@x")
            server.ctl("get", "@x", "-o", "x.npy")
        assert "without waiting" not in server.log


def test_a_second_signal_ends_the_drain():
    with Server("--drain-seconds=600") as server:
        wire = Wire(server.address)
        endless = start_running(wire, ENDLESS)
        server.process.terminate()
        wait_until(lambda: not wire.healthy())
        server.process.send_signal(signal.SIGINT)
        with fails("SHUTTING_DOWN"):
            endless.result()
        assert server.wait() == 0

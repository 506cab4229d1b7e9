"""Ctrl-C and forks, each in a program of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BIN, ENVIRONMENT, ROOT, Server, wait_until

PREAMBLE = f"""
import asyncio, contextlib, multiprocessing, os, pathlib, signal, sys, threading, time
import numpy as np
import sparsed
from sparsed import _connection, _rpc, errors
from sparsed._cancellation import thread_pool

def local():
    return sparsed.local({str(BIN / "sparsed")!r}, backend="cpu")

def endless(gpu):
    with gpu.repeat(2**31 - 1) as loop:
        v = loop.carry([0.0])
        loop.next(v, v + 1)
    return v
"""


def launch(program, *words):
    return subprocess.Popen(
        [sys.executable, "-c", PREAMBLE + program, *words],
        env=ENVIRONMENT | {"PYTHONPATH": str(ROOT / "client/python")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, seconds=120):
    """Returns once all the processes that share its output have ended."""
    try:
        return process.communicate(timeout=seconds)
    finally:
        process.kill()


# Freezes the server just before a given call, and has Ctrl-C come while that is under way.
FREEZE = """
address, server, method = sys.argv[1], int(sys.argv[2]), sys.argv[3]
gpu = sparsed.connect(address, shared_memory=False)
data = np.ones(4_000_000)
x = gpu.put(data)
twin = sparsed.aio.AsyncClient(gpu)
real, once = _connection.Connection._stub, threading.Lock()

def is_stopped():
    tasks = pathlib.Path(f"/proc/{server}/task").glob("*/status")
    with contextlib.suppress(OSError):  # A thread has ended.
        return all("(stopped)" in task.read_text() for task in tasks)

def stub(connection, called, channel):
    if (called.name, connection.address) == (method, address) and once.acquire(blocking=False):
        os.kill(server, signal.SIGSTOP)
        while not is_stopped():  # Until then, a thread of the server could still answer.
            time.sleep(0.01)
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    return real(connection, called, channel)

_connection.Connection._stub = stub
"""


def run_against_frozen_server(call, method, folder):
    # Unlike TCP, this socket never gives up on a write.
    with Server(listen=f"unix:{folder}/grpc") as server:
        try:
            client = launch(FREEZE + call, server.address, str(server.process.pid), method)
            # Later than this, the pings that go unanswered would end the call too.
            log = finish(client, 40)[1]
        finally:
            server.process.kill()
            server.wait()
    return client.returncode, log


@pytest.mark.parametrize(
    ("call", "method"),
    [
        ("gpu.put(data)", "WriteChunk"),
        ("x.numpy()", "ReadChunk"),
        ("with gpu: x + 1", "Execute"),
        ("gpu.map('add', data[:250_000], 1)", "Execute"),
        ("asyncio.run(twin.get(twin.map('add', data[:250_000], 1)))", "Execute"),
        ("del x; gpu.info()", "DropObjects"),
        ("asyncio.run(twin.put(data))", "WriteChunk"),
        ("asyncio.run(twin.get(x.handle))", "ReadChunk"),
        ("asyncio.run(twin.get(twin.fill(1, 1)))", "Execute"),
        ("asyncio.run(twin.find('x'))", "GetObject"),
        ("async def main(): await twin.named('x')\nasyncio.run(main())", "GetObject"),
        ("with thread_pool(1, 'work') as pool: pool.submit(x.sum)", "Execute"),
    ],
)
def test_an_interrupt_ends_a_program_whose_server_is_frozen(call, method, tmp_path):
    status, log = run_against_frozen_server(call, method, tmp_path)
    assert (status, log.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt"), log


# The frozen server is one of two. An interrupt must not have to wait until it counts as down.
CLUSTER = """
_rpc.LIVENESS_SECONDS = 3600
other = local()
addresses = [address, other.address]
once.acquire()
servers = sparsed.cluster(addresses, shared_memory=False)
servers.put([1.0], "x", affinity=next(k for k in map(str, range(99))
                                      if servers.placement(k) == [address]))
once.release()
"""


@pytest.mark.parametrize(
    ("call", "method"),
    [
        ("sparsed.cluster(addresses)", "GetServerInfo"),
        ("servers.get('x')", "GetObject"),
        ("servers.put(data, 'y', replicas=2)", "WriteChunk"),
        ("servers.map(lambda gpu, k, x: float(x + k), range(9), 'x')", "Execute"),
        ("servers.run(lambda gpu, x: x + 1, 'x', writes='y')", "Execute"),
    ],
)
def test_an_interrupt_ends_a_program_whose_cluster_has_a_frozen_server(call, method, tmp_path):
    status, log = run_against_frozen_server(CLUSTER + call, method, tmp_path)
    assert (status, log.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt"), log


def test_a_timeout_ends_an_upload_to_a_frozen_server(tmp_path):
    call = "signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
    call += "gpu._connection.timeout = 2; gpu.put(data)"
    log = run_against_frozen_server(call, "WriteChunk", tmp_path)[1]
    assert "DeadlineExceededError" in log.splitlines()[-1]


def test_a_private_server_that_is_frozen_is_stopped_too():
    client = launch("""
gpu = local()
shell = gpu._close.peek()[2][-1]._shell.pid
(server,) = open(f"/proc/{shell}/task/{shell}/children").read().split()
os.kill(int(server), signal.SIGSTOP)
""")
    assert (finish(client), client.returncode) == (("", ""), 0)


CHILD = """
gpu = local()
x = gpu.put([1.0, 2.0])
prepared = gpu.prepare(lambda v: v + x, x, fetch=True)

def child(depth=0):
    for use in (x.numpy, lambda: x + 1, gpu.info, lambda: gpu.put([1.0]), lambda: prepared(x)):
        try:
            use()
            sys.exit("an inherited client worked")
        except errors.UnavailableError as error:
            assert "fork" in str(error)
    gpu.close()
    with sparsed.connect(gpu.address) as own:
        data = np.arange(1e6)
        assert np.array_equal((own.put(data) + 1).numpy(), data + 1)
        assert "absent" not in own
        assert sparsed._fork._own_relay is not None, "the child called into its parent's gRPC"
        if depth:
            wait_for(lambda: child(depth - 1))
        twin = sparsed.aio.AsyncClient(own)
        assert asyncio.run(twin.get(twin.fill((), 7))) == 7

def wait_for(work):
    if (pid := os.fork()) == 0:
        work()
        sys.exit()  # Runs the destructors and exit handlers.
    assert os.waitpid(pid, 0)[1] == 0

stop = False

def short_calls():
    while not stop:
        assert list((x + 1).numpy()) == [2, 3]

def long_call():
    try:
        endless(gpu)
    except errors.SparsedError:
        assert stop

async def long_await():
    twin = sparsed.aio.AsyncClient(gpu)
    task = asyncio.create_task(twin.get(endless(twin)))
    while not stop:
        assert not task.done()
        await asyncio.sleep(0.01)
    task.cancel()

beside = {"nothing": int, "short calls": short_calls, "a long call": long_call,
          "asyncio": lambda: asyncio.run(long_await())}[sys.argv[1]]
(thread := threading.Thread(target=beside)).start()
while sys.argv[1] in ("a long call", "asyncio") and not gpu.info().queued_requests:
    time.sleep(0.01)
for _ in range(10):
    wait_for(int)
wait_for(lambda: child(depth=1))
worker = multiprocessing.get_context("fork").Process(target=child)
worker.start()
worker.join()
print(worker.exitcode, prepared(x), thread.is_alive() or beside is int)
stop = True
if beside is long_call:
    gpu.close()
thread.join()
"""


@pytest.mark.parametrize("beside", ["nothing", "short calls", "a long call", "asyncio"])
def test_a_forked_child_connects_again_and_leaves_its_parent_alone(beside):
    client = launch(CHILD, beside)
    output, log = finish(client)
    assert (client.returncode, output, "Traceback" in log) == (0, "0 [2. 4.] True\n", False), log


def test_a_private_server_goes_with_its_program_although_a_child_lives_on():
    client = launch("""
gpu = local()
print(gpu.address, flush=True)
if os.fork():
    os.kill(os.getpid(), signal.SIGKILL)
sys.stdin.read()
""")
    try:
        folder = Path(client.stdout.readline().strip().removeprefix("unix:")).parent
        wait_until(lambda: not os.path.exists(folder))
    finally:
        finish(client)

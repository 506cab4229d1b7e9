import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from conftest import BIN, ENVIRONMENT, NEEDS_GPU, ROOT, Server, run, sparsectl, wait_until
from wire import SERVICE, Wire, fails

needs_grpcurl = pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")


def grpcurl(server, *words):
    command = ["grpcurl", "-plaintext", *words[:-1], server.address, words[-1]]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@needs_grpcurl
def test_the_grpcurl_command_in_the_docs_multiplies(server):
    command = re.search(r"```sh\n(grpcurl .*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)[
        1
    ]
    command = command.replace("127.0.0.1:7770", server.address)
    reply = json.loads(
        subprocess.run(["sh", "-c", command], capture_output=True, check=True).stdout
    )
    assert reply["steps"][0]["outputs"][0]["contents"]["dense"]["values"]["numbers"] == [7, 6]


@needs_grpcurl
@pytest.mark.parametrize("service", ["", "sparsed.v1.SparseService"])
def test_health_is_served_and_known_to_reflection(server, service):
    reply = grpcurl(server, "-d", json.dumps({"service": service}), "grpc.health.v1.Health/Check")
    assert json.loads(reply.stdout) == {"status": "SERVING"}


def test_every_flag_is_also_a_variable_and_the_flag_wins():
    variables = {
        "SPARSED_LISTEN": "unix:one.sock,127.0.0.1:0",
        "SPARSED_MEMORY_LIMIT": "01.5MiB",
        "SPARSED_MAX_STEPS": "7",
        "SPARSED_MAX_OBJECTS": "8",
    }
    with Server("--max-objects=9", listen=None, env=variables) as server:
        info = json.loads(sparsectl("--server", server.addresses[1], "--json", "info").stdout)
        assert server.json("info") == info
    assert info["memory_limit"] == 3 << 19
    assert (info["limits"]["steps"], info["limits"]["objects"]) == (7, 9)
    assert not Path("one.sock").exists()


@pytest.mark.parametrize(
    "variable",
    ["BACKEND=tpu", "MEMORY_LIMIT=lots", "MEMORY_LIMIT=0", "MAX_STEPS=-1", "MAX_MESSAGE_BYTES=9GB"],
)
def test_a_bad_setting_exits_with_2(variable):
    name, value = variable.split("=")
    failed = run("sparsed", "--listen=unix:s", env={f"SPARSED_{name}": value}, status=2)
    assert value in failed.stderr


@pytest.mark.parametrize("address", ["127.0.0.1:0", "unix:first%41?#.sock"])
def test_a_second_server_on_an_address_in_use_exits_with_1(address):
    with Server(listen=address) as first:
        assert (
            "in use" in run("sparsed", "--backend=cpu", "--listen", first.address, status=1).stderr
        )
        assert first.json("ls") == []


def test_a_ready_descriptor_must_be_open_and_sockets_must_differ():
    assert "is not open" in run("sparsed", "--listen=unix:s", "--ready-fd=7", status=1).stderr
    flags = ["--backend=cpu", "--listen=unix:s", "--shared-socket=s"]
    assert "in use" in run("sparsed", *flags, status=1).stderr


def test_a_dead_servers_socket_is_replaced_but_a_file_is_not():
    Path("notes").write_text("keep")
    for flags in (["--listen=unix:notes"], ["--listen=unix:s", "--shared-socket=notes"]):
        assert "not a socket" in run("sparsed", "--backend=cpu", *flags, status=1).stderr
    assert Path("notes").read_text() == "keep"
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("left.sock")
    with Server("--shared-socket=left.sock") as server:
        assert server.json("info")["shared_socket"] == str(Path("left.sock").resolve())


@pytest.mark.skipif(NEEDS_GPU, reason="every server is told to use the GPU")
def test_without_a_gpu_auto_says_so_and_cuda_fails():
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    with Server(env=hidden) as server:
        assert server.json("info")["backend"] == "cpu"
    assert "NO GPU" in server.log
    failed = run("sparsed", "--backend=cuda", "--listen=unix:s", env=hidden, status=1)
    assert "cannot use the GPU" in failed.stderr


def start_doomed_client(server, kind):
    words = [BIN / "doomed_client", server.address, kind]
    # Without retries, it reports the first error that it meets.
    env = ENVIRONMENT | {"SPARSED_RETRY_SECONDS": "0"}
    client = subprocess.Popen(
        words, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    assert client.stdout.readline() == "[2, 1, 2, 1, 0, 1, 2, 1, 2]\n", client.communicate()[1]
    wait_until(lambda: server.json("info")["queued_requests"] == 1)
    return client


@pytest.mark.parametrize("kind", ["host", "gpu"])
def test_a_killed_client_leaves_the_server_as_it_was(server, kind):
    if kind == "gpu" and server.json("info")["backend"] != "cuda":
        pytest.skip("needs a GPU")
    server.ctl("gen", "poisson2d", "--size=3", "-o", "@A")
    before = server.state()
    for _ in range(2):
        client = start_doomed_client(server, kind)
        client.kill()
        client.communicate()
        wait_until(lambda: server.state() == before)


@pytest.mark.parametrize("messages", [[], [b"\xff"], [b"\x0a\x05ab"]])
def test_an_execute_that_cannot_be_parsed_is_refused(server, messages):
    wire = Wire(server.address)
    # As a stream, so that it can also end with no message.
    execute = wire.channel.stream_unary(f"/{SERVICE.full_name}/Execute")
    with fails("INVALID_REQUEST", "the message is not a sparsed.v1.ExecuteRequest"):
        execute(iter(messages), timeout=60)
    assert wire.compute("fill { shape: 2 value: 3 }").tolist() == [3, 3]


def test_sigterm_ends_an_endless_batch_and_exits_with_0():
    with Server("--shared-socket=regions", "--drain-seconds=1") as server:
        server.ctl("gen", "poisson2d", "--size=3", "-o", "@A")
        client = start_doomed_client(server, "host")
    # The message begins with the step, if the batch was stopped within one.
    error = client.communicate()[1]
    assert error.startswith("UNAVAILABLE: ")
    assert "the server is stopping [sparsed.v1.ErrorReason='ERROR_REASON_SHUTTING_DOWN']" in error
    assert not Path("regions").exists()


def test_regions_are_off_by_default_and_an_upload_must_fit_the_budget():
    with Server("--memory-limit=1MiB") as server:
        assert "--shared-socket" in run("doomed_client", server.address, "host", status=1).stderr
        failed = server.ctl("gen", "ones", "--size=1000000", "-o", "@x", status=1)
        assert "needs 7.6 MiB but only 1.0 MiB" in failed.stderr
        assert server.state() == ([0, 0, 0], [])

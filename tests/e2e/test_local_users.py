"""A server without tokens admits its own user, the members of its group and root."""

import contextlib
import ctypes
import errno
import json
import os
import platform
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import BIN, ENVIRONMENT, Server, wait_until
from wire import Wire

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be other users")

OWNER, MEMBER, COLLEAGUE, STRANGER = 41001, 41002, 41003, 41004
GROUP = 42001
PASSWD = f"""owner:x:{OWNER}:{GROUP}::/:
member:x:{MEMBER}:{MEMBER}::/:
colleague:x:{COLLEAGUE}:{GROUP}::/:
stranger:x:{STRANGER}:{STRANGER}::/:
"""
REFUSAL = "start it with --tokens, or with --insecure"


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.fixture
def folder(monkeypatch):
    """The current folder. Every user can reach it, and the programs in it."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        monkeypatch.chdir(name)
        for program in ("sparsed", "sparsectl"):
            shutil.copy(BIN / program, name)
        Path("passwd").write_text(PASSWD)
        Path("group").write_text(f"lab:x:{GROUP}:member\n")
        yield Path(name)


def forbid_netlink():
    """A seccomp filter, after which the kernel seems to have no sock_diag."""
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    program = [
        (load, 0, 0, 0),
        (jump_if_equal, 0, 3, {"x86_64": 41, "aarch64": 198}[platform.machine()]),  # socket
        (load, 0, 0, 16),
        (jump_if_equal, 0, 1, socket.AF_NETLINK),
        (give, 0, 0, 0x50000 | errno.EPROTONOSUPPORT),
        (give, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    assert ctypes.CDLL(None).prctl(22, ctypes.c_ulong(2), header) == 0


def start(folder, *flags, lacks=(), **options):
    """A server of OWNER's, with a user database of its own, on a kernel that lacks something."""
    setup = ["mount --bind passwd /etc/passwd", "mount --bind group /etc/group", "umask 0"]
    setup += ["mount -t tmpfs none /proc/$$/net"] if "/proc/net" in lacks else []
    script = " && ".join([*setup, 'exec "$@"'])
    user = ["setpriv", f"--reuid={OWNER}", f"--regid={GROUP}", "--clear-groups"]
    return Server(
        *flags,
        program=folder / "sparsed",
        backend="cpu",
        under=["unshare", "--mount", "sh", "-c", script, "sh", *user],
        preexec_fn=forbid_netlink if "sock_diag" in lacks else None,
        **options,
    )


def ctl(user, address, *words, groups=()):
    return subprocess.run(
        ["./sparsectl", "--server", address, *words],
        user=user,
        group=user,
        extra_groups=groups,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=60,
    )


def gets_in(user, address, **options):
    done = ctl(user, address, "ls", **options)
    assert done.returncode == 0 or REFUSAL in done.stderr, done.stderr
    return done.returncode == 0


@pytest.mark.parametrize("lacks", [[], ["sock_diag"], ["/proc/net"]], ids=str)
@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "[::ffff:127.0.0.1]", "localhost", "unix"])
def test_only_the_user_the_group_and_root_get_in(folder, host, lacks):
    if ":" in host and not has_ipv6():
        pytest.skip("needs IPv6")
    listen = {"unix": "unix:socket", "[::ffff:127.0.0.1]": "127.0.0.1:0"}.get(host, f"{host}:0")
    with start(folder, listen=listen, lacks=lacks) as server:
        address = listen if host == "unix" else f"{host}:{server.address.rsplit(':')[-1]}"
        users = [0, OWNER, MEMBER, COLLEAGUE, STRANGER, STRANGER + 1]
        assert [user for user in users if gets_in(user, address)] == users[:4]
    assert f"it is that of the user {STRANGER}" in server.log


def test_a_unix_socket_also_knows_the_groups_of_a_process(folder):
    with start(folder, listen="unix:socket") as server:
        assert gets_in(STRANGER, server.address, groups=[7, GROUP])
        assert not gets_in(STRANGER, server.address, groups=[7])


def test_where_the_kernel_does_not_tell_only_a_unix_socket_admits_anyone(folder):
    with start(folder, "--listen=unix:socket", lacks=["sock_diag", "/proc/net"]) as server:
        assert [gets_in(OWNER, address) for address in server.addresses] == [True, False]
    assert "a Unix socket needs neither" in server.log


def test_users_that_a_user_namespace_hides_are_not_taken_for_nobody(folder):
    under = ["unshare", "--map-user=65534", "--map-group=65534"]
    with Server(backend="cpu", under=under) as server:
        assert not gets_in(STRANGER, server.address)
    assert "user namespace" in server.log


def test_tokens_or_insecure_let_others_in(folder):
    with start(folder, "--insecure") as server:
        assert gets_in(STRANGER, server.address)
    assert "INSECURE" in server.log
    Path("token").write_text("0123456789abcdef")
    Path("tokens").write_text("0123456789abcdef guests read")
    with start(folder, "--tokens=tokens") as server:
        assert ctl(STRANGER, server.address, "--token-file=token", "ls").returncode == 0
        assert "needs a token" in ctl(OWNER, server.address, "ls").stderr


def test_a_stranger_sees_the_health_and_no_more(folder):
    with start(folder, "--drain-seconds=600") as server:
        assert ctl(STRANGER, server.address, "health").returncode == 0
        assert REFUSAL in ctl(STRANGER, server.address, "info").stderr
        wire = Wire(server.address)
        upload = wire("BeginUpload", "header { contents { dense { shape: 1 } } }").upload
        server.process.terminate()
        wait_until(lambda: ctl(STRANGER, server.address, "health").returncode == 1)
        wire("WriteChunk", upload=upload, data=bytes(8))
        wire("FinishUpload", upload=upload)
        assert server.wait() == 0


def frame(kind, flags, stream, payload):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def whole_call(method):
    """An empty request, as an HTTP/2 client may send it without waiting for the server."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": f"/sparsed.v1.SparseService/{method}",
        ":authority": "test",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    block = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in headers.items()).encode()
    greeting = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b"")
    return greeting + frame(1, 4, 1, block) + frame(0, 1, 1, bytes(5))


@pytest.mark.parametrize("lacks", [[], ["sock_diag"]], ids=str)
def test_a_stranger_who_has_closed_is_not_taken_for_root(folder, lacks):
    """The kernel shows a closed socket as root's."""
    send = "import json, socket, sys; socket.create_connection(json.loads(sys.argv[1]))"
    send += ".sendall(sys.stdin.buffer.read())"
    with start(folder, lacks=lacks) as server, contextlib.ExitStack() as stack:
        host, port = server.address.split(":")
        server.process.send_signal(signal.SIGSTOP)
        try:
            words = [sys.executable, "-c", send, json.dumps([host, int(port)])]
            subprocess.run(words, input=whole_call("OpenSession"), user=STRANGER, check=True)
            ours = stack.enter_context(socket.create_connection((host, int(port))))
            ours.sendall(whole_call("OpenSession"))
        finally:
            server.process.send_signal(signal.SIGCONT)
        wire = Wire(server.address)
        wait_until(lambda: wire.info().sessions > 0)
        assert wire.info().sessions == 1

import shutil
import socket
import subprocess
from pathlib import Path

import grpc
import pytest
from conftest import Server, run, wait_until
from wire import Wire, fails

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")

TLS = ["--tls-cert=server.pem", "--tls-key=server.key"]
TOKEN = "0123456789abcdef"


def issue(name, by=None):
    """Makes NAME.pem and NAME.key for this host, signed by itself or by another."""
    words = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1
        -subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"""
    signer = f" -CA {by}.pem -CAkey {by}.key" if by else ""
    subprocess.run((words + signer).split(), check=True, capture_output=True)


def connect(server, authority, identity=None):
    files = [f"{authority}.pem"] + ([f"{identity}.key", f"{identity}.pem"] if identity else [])
    credentials = grpc.ssl_channel_credentials(*(Path(file).read_bytes() for file in files))
    return Wire(server.address, credentials=credentials)


def gets_in(wire):
    try:
        return wire.names() == []
    except grpc.RpcError:
        return False


@pytest.fixture(autouse=True)
def certificates(in_scratch_folder):
    issue("ca")
    issue("other")
    issue("server", by="ca")


def test_tcp_is_encrypted_and_a_unix_socket_is_not():
    with Server(*TLS, "--listen=unix:local") as server:
        assert gets_in(Wire(server.address))
        server.address = server.addresses[1]
        assert gets_in(connect(server, "ca"))
        for wire in (Wire(server.address), connect(server, "other")):
            with fails("UNAVAILABLE"):
                wire.names()


def test_mutual_tls_lets_in_only_the_authoritys_clients():
    issue("friend", by="ca")
    issue("stranger", by="other")
    with Server(*TLS, "--tls-client-ca=ca.pem") as server:
        assert gets_in(connect(server, "ca", "friend"))
        for identity in (None, "stranger"):
            with fails("UNAVAILABLE"):
                connect(server, "ca", identity).names()


def test_new_certificates_take_over_and_old_connections_go_on():
    issue("friend", by="ca")
    issue("newcomer", by="other")
    shutil.copy("ca.pem", "clients.pem")
    with Server(*TLS, "--tls-client-ca=clients.pem") as server:
        old = connect(server, "ca", "friend")
        assert gets_in(old)
        Path("server.key").write_text("half written")
        while "new connections may fail: --tls-key" not in (
            line := server.process.stderr.readline()
        ):
            assert line
        issue("server", by="other")
        shutil.copy("other.pem", "clients.pem")
        wait_until(lambda: gets_in(connect(server, "other", "newcomer")))
        assert not gets_in(connect(server, "other", "friend"))
        assert gets_in(old)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (TLS[:1], "both --tls-cert and --tls-key"),
        (["--tls-client-ca=ca.pem"], "both --tls-cert and --tls-key"),
        (["--tls-cert=absent", TLS[1]], "No such file"),
        (["--tls-cert=server.key", TLS[1]], "is not a PEM certificate"),
        ([TLS[0], "--tls-key=other.key"], "is not the certificate's PEM key"),
        ([*TLS, "--tls-client-ca=ca.key"], "--tls-client-ca"),
    ],
)
def test_wrong_files_stop_the_start(flags, cause):
    assert cause in run("sparsed", "--backend=cpu", "--listen=unix:s", *flags, status=1).stderr


def test_an_empty_path_turns_no_protection_off():
    assert "empty" in run("sparsed", "--listen=unix:s", "--tokens", "", status=2).stderr


@pytest.fixture
def taken_port():
    """So that a server which is allowed beyond loopback still cannot listen there."""
    with socket.create_server(("127.0.0.1", 0)) as holder:
        yield holder.getsockname()[1]


@pytest.mark.parametrize(
    ("flags", "allowed"),
    [
        ([], False),
        (TLS, False),
        (["--tokens=tokens"], False),
        ([*TLS, "--tokens=tokens"], True),
        ([*TLS, "--tls-client-ca=ca.pem"], True),
        (["--insecure"], True),
    ],
)
def test_listening_beyond_loopback_needs_tls_and_authentication_or_insecure(
    flags, allowed, taken_port
):
    Path("tokens").write_text(f"{TOKEN} ours read")
    listen = [f"--listen=0.0.0.0:{taken_port}"]
    log = run("sparsed", "--backend=cpu", *listen, *flags, status=1).stderr
    assert ("cannot listen" if allowed else "or say --insecure") in log
    assert ("INSECURE" in log) == ("--insecure" in flags)


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "[::ffff:0:0]", ""])
def test_what_is_not_plainly_loopback_counts_as_beyond(host, taken_port):
    assert (
        "say --insecure"
        in run("sparsed", "--backend=cpu", f"--listen={host}:{taken_port}", status=1).stderr
    )


def test_insecure_as_a_variable_is_off_when_it_says_so(taken_port):
    words = ["sparsed", "--backend=cpu", f"--listen=0.0.0.0:{taken_port}"]
    for value in ("0", "false", "off"):
        assert "say --insecure" in run(*words, env={"SPARSED_INSECURE": value}, status=1).stderr

"""TLS and tokens, which sparsectl and the Python package must treat alike."""

import json
import subprocess
from pathlib import Path

import pytest
from client_certificates import NAME, make_certificates
from conftest import BIN, ENVIRONMENT, Server, sparsectl
from unreliable import Refuser

import sparsed

TOKEN = "secret-of-the-writer"
OTHER = "secret-of-the-reader"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = make_certificates(tmp_path_factory.mktemp("credentials"))
    (folder / "tokens").write_text(f"{TOKEN} team write\n{OTHER} guests read\n")
    (folder / "token").write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n")
    (folder / "empty").write_text("\n")
    return folder


@pytest.fixture(autouse=True)
def among_the_files(files, in_scratch_folder):
    for file in files.iterdir():
        if not Path(file.name).exists():
            Path(file.name).symlink_to(file)


@pytest.fixture(scope="module")
def servers(files):
    tokens = ["--tokens", files / "tokens"]
    tls = ["--tls-cert", files / "server.pem", "--tls-key", files / "server.key"]
    with (
        Server(*tokens) as plain,
        Server(*tokens, *tls, "--listen", f"unix:{files}/socket") as secure,
        Server(*tls, "--tls-client-ca", files / "ca.pem") as mutual,
    ):
        unix, tcp = secure.addresses
        yield {
            "plain": plain.address,
            # This reaches the same server, by a name that is not loopback's.
            "afar": plain.address.replace("127.0.0.1", "0.0.0.0"),
            "unix": unix,
            "tls": tcp,
            "mutual": mutual.address,
        }


@pytest.fixture(params=["sparsectl", "python"])
def visit(request, servers, monkeypatch):
    """Connects, and returns the caller's namespace or else the error."""

    def by_command(server, env, settings):
        flags = [
            f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
            for key, value in settings.items()
        ]
        words = [BIN / "sparsectl", "--server", servers[server], "--json", "info", *flags]
        done = subprocess.run(words, env=ENVIRONMENT | env, capture_output=True, text=True)
        assert "secret" not in done.stdout + done.stderr
        assert done.returncode in (0, 1), done.stderr
        return done.stderr if done.returncode else json.loads(done.stdout)["usage"]["name"]

    def by_package(server, env, settings):
        with monkeypatch.context() as patch:
            for key, value in env.items():
                patch.setenv(key, value)
            try:
                with sparsed.connect(servers[server], **settings) as gpu:
                    told = gpu.info().usage.name
            except (sparsed.SparsedError, OSError, ValueError) as error:
                told = str(error)
        assert "secret" not in told
        return told

    driver = by_command if request.param == "sparsectl" else by_package
    return lambda server, env=None, **settings: driver(server, env or {}, settings)


def test_a_token_works_on_every_private_way(visit):
    assert visit("plain", token_file="token") == "team"
    assert visit("unix", token_file="token", tls=True, ca_cert="absent") == "team"
    assert visit("tls", token_file="token", ca_cert="windows.pem") == "team"
    assert visit("tls", token_file="token", ca_cert="ca.pem", tls_server_name=NAME) == "team"


def test_variables_fill_in_what_is_not_given(visit):
    assert visit("plain", {"SPARSED_TOKEN": OTHER, "SPARSED_TLS": "No"}) == "guests"
    assert visit("plain", {"SPARSED_TOKEN": OTHER}, token_file="token") == "team"
    assert visit("plain", {"SPARSED_TOKEN": OTHER, "SPARSED_TOKEN_FILE": "token"}) == "team"
    mutual = {
        "SPARSED_CA_CERT": "ca.pem",
        "SPARSED_CLIENT_CERT": "client.pem",
        "SPARSED_CLIENT_KEY": "client.key",
        "SPARSED_TLS_SERVER_NAME": NAME,
    }
    assert visit("mutual", mutual) == "default"
    assert "SPARSED_TLS is 1 or 0" in visit("plain", {"SPARSED_TLS": "perhaps"})
    assert "SPARSED_RETRY_SECONDS is a number" in visit("plain", {"SPARSED_RETRY_SECONDS": "nan"})


def test_a_token_goes_far_unencrypted_only_if_allowed(visit):
    assert "would travel unencrypted" in visit("afar", token_file="token")
    assert "unencrypted" in visit("afar", {"SPARSED_CLIENT_INSECURE": "0"}, token_file="token")
    assert visit("afar", token_file="token", insecure=True) == "team"
    assert visit("afar", {"SPARSED_CLIENT_INSECURE": "1"}, token_file="token") == "team"


def test_a_bad_token_is_named_but_never_shown(visit):
    assert "SPARSED_TOKEN_FILE" in visit("plain")
    assert "token" in visit("plain", {"SPARSED_TOKEN": "secret-that-nobody-knows"})
    assert "one word" in visit("plain", {"SPARSED_TOKEN": "secret\nx-header: 1"})
    assert "one word" in visit("plain", token_file="tokens")
    assert "is empty" in visit("plain", token_file="empty")
    assert "No such file" in visit("plain", token_file="absent")
    assert "Is a directory" in visit("plain", token_file=".")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ca_cert": "absent"}, "cannot read the CA file"),
        ({"ca_cert": "ca.key"}, "holds no PEM certificate"),
        ({"ca_cert": "cut.pem"}, "damaged"),
        ({"client_cert": "client.pem"}, "the key is missing"),
        ({"client_cert": "client.pem", "client_key": "client.pem"}, "holds no PEM key"),
        ({"client_cert": "client.pem", "client_key": "locked.key"}, "passphrase"),
        ({"client_cert": "client.pem", "client_key": "ca.key"}, "does not belong"),
        ({"client_cert": "client.pem", "client_key": "-----BEGIN secret"}, "not its contents"),
    ],
)
def test_a_bad_file_is_named(visit, settings, cause):
    assert cause in visit("mutual", **settings)


def test_a_failed_handshake_says_what_is_likely_wrong(visit):
    stranger = {"client_cert": "stranger.pem", "client_key": "stranger.key"}
    assert "if the server uses TLS" in visit("tls")
    assert "use TLS" in visit("plain", tls=True)
    assert "issuer is not trusted" in visit("tls", tls=True)
    assert "issuer is not trusted" in visit("tls", ca_cert="stranger.pem")
    assert "for another name" in visit("tls", ca_cert="ca.pem", tls_server_name="other.test")
    assert "may want a client certificate" in visit("mutual", ca_cert="ca.pem")
    assert "may not accept this client certificate" in visit("mutual", ca_cert="ca.pem", **stranger)


def test_there_is_no_flag_for_the_token_itself():
    for words in (["--token", TOKEN], [f"--token={TOKEN}"]):
        told = sparsectl("gen", *words, status=2).stderr
        assert "--token-file" in told
        assert TOKEN not in told


def test_health_needs_no_token(servers):
    asked = sparsectl("--server", servers["afar"], "health", "--token-file", "absent")
    assert asked.stdout == "SERVING\n"
    asked = sparsectl("--server", servers["tls"], "--ca-cert", "ca.pem", "--json", "health")
    assert json.loads(asked.stdout) == {"status": "SERVING"}
    assert "cannot reach" in sparsectl("--server", "unix:absent", "health", status=1).stderr
    with Refuser([]) as unwell:
        assert sparsectl("--server", unwell.address, "health", status=1).stdout == "NOT_SERVING\n"


def test_completion_reaches_a_server_as_the_command_would(servers):
    flags = ["--server", servers["tls"], "--ca-cert=ca.pem", "--token-file", "token"]
    sparsectl(*flags, "gen", "ones", "-o", "@ones")
    words = "\n".join(["sparsectl", *flags, "stat", "@"])
    asking = [BIN / "sparsectl", "completion", "bash", "--answer"]
    assert subprocess.check_output(asking, input=words, env=ENVIRONMENT, text=True) == "@ones\n"


def test_a_private_server_ignores_the_settings_of_a_shared_one(monkeypatch):
    names = "TOKENS TLS_CERT TLS_KEY TLS_CLIENT_CA METRICS_LISTEN TOKEN_FILE CA_CERT TLS"
    env = {f"SPARSED_{name}": "absent" for name in names.split()} | {"SPARSED_DATA_DIR": "data"}
    sparsectl("gen", "poisson2d", "--size", 2, "-o", "a.mtx")
    sparsectl("spgemm", "a.mtx", "a.mtx", "-o", "c.mtx", env=env)
    for key, value in env.items():
        monkeypatch.setenv(key, value)
    with sparsed.local(BIN / "sparsed", backend="cpu", listen="127.0.0.1:0") as gpu:
        assert not gpu.info().has_data_dir
    assert not Path("data").exists()


def test_a_token_file_is_read_again_when_its_token_is_refused(servers):
    Path("rotating").write_text(OTHER)
    with sparsed.connect(servers["plain"], token_file=Path("rotating")) as gpu:
        Path("rotating").write_text("")  # As it is for a moment while it is written.
        with pytest.raises(sparsed.errors.PermissionDeniedError):
            gpu.put([1.0], "x")
        Path("rotating").write_text(TOKEN)
        gpu.put([1.0], "x")
        assert gpu.info().usage.name == "team"

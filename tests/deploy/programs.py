"""Runs other people's programs. A test that needs one which is absent is skipped."""

import base64
import contextlib
import shutil
import socket
import subprocess

import pytest
import yaml
from conftest import ENVIRONMENT, ROOT

CHART = ROOT / "deploy/helm"
GUIDE = ROOT / "docs/operations.md"


def find(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def call(program, *words, status=0, env=None, **options):
    done = subprocess.run(
        [find(program), *map(str, words)],
        env=ENVIRONMENT | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


@contextlib.contextmanager
def serving(folder, program, *words):
    """Yields a check that fails, with the program's log, if it has ended."""
    log = folder / f"{program}.log"
    with log.open("w") as file:
        process = subprocess.Popen([find(program), *map(str, words)], stdout=file, stderr=file)

    def check_running():
        assert process.poll() is None, log.read_text()[-3000:]

    try:
        yield check_running
    finally:
        process.kill()
        process.wait()


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def settings(values):
    return [f"--set={value}" for value in values]


def render(*values):
    """The chart's objects by kind, and under "Secret" the text of each Secret's files.

    What a group adds is under "group" and the kind.
    """
    text = call("helm", "template", "sparsed", CHART, "--namespace=lab", *settings(values)).stdout
    objects = {}
    for item in filter(None, yaml.safe_load_all(text)):
        if item["kind"] == "Secret":
            files = {key: base64.b64decode(data).decode() for key, data in item["data"].items()}
            objects.setdefault("Secret", {})[item["metadata"]["name"]] = files
        elif item["metadata"]["name"].endswith(("-group", "-rank")):
            objects[f"group {item['kind']}"] = item
        else:
            objects[item["kind"]] = item
    return objects


def make_certificate(folder, name, host=None, issuer=None):
    """Writes NAME.crt and NAME.key. Without an issuer it is a CA."""
    words = ["-newkey", "rsa:2048", "-nodes", "-days", "2"]
    words += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
    if issuer:
        words += ["-CA", f"{issuer}.crt", "-CAkey", f"{issuer}.key"]
        words += ["-addext", "basicConstraints=CA:FALSE"]
    if host:
        words += ["-addext", f"subjectAltName={host}"]
    call("openssl", "req", "-x509", *words, cwd=folder)
    return (folder / f"{name}.crt").read_text(), (folder / f"{name}.key").read_text()

"""Stands in for a container runtime, so that the programs get a deployment's very paths and ports.

They run as the image's user with its variables, on a read-only root, in a network of their own.
"""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import BIN, NEEDS_GPU, ROOT, wait_until

from .programs import call, find


def instruction(name):
    """The arguments of the Dockerfile's last such instruction."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    return re.findall(rf"(?m)^{name} (.*)", text)[-1]


IMAGE_ENV = dict(word.split("=", 1) for word in shlex.split(instruction("ENV")))
ENTRYPOINT = json.loads(instruction("ENTRYPOINT"))
HEALTHCHECK = json.loads(instruction("HEALTHCHECK").split(" CMD ")[1])
VOLUMES = json.loads(instruction("VOLUME"))
USER = int(instruction("USER").split(":")[0])


class Host:
    """A network with loopback alone, on which containers run."""

    def __init__(self, folder, name):
        self.folder = folder
        self.name = name
        self.hosts = folder / "hosts"
        self.hosts.write_text("127.0.0.1 localhost\n")

    @classmethod
    @contextlib.contextmanager
    def create(cls, folder, number=0):
        if os.geteuid() != 0:
            pytest.skip("needs root")
        name = f"sparsed-test-{os.getpid()}-{number}"
        call("ip", "netns", "add", name)
        try:
            call("ip", "-netns", name, "link", "set", "lo", "up")
            yield cls(folder, name)
        finally:
            call("ip", "netns", "delete", name)

    def add_name(self, name):
        self.hosts.write_text(f"{self.hosts.read_text()}127.0.0.1 {name}\n")

    def volume(self, files=None, mode=0o660):
        """Root's, and open to the user's group, as Kubernetes makes it for an fsGroup."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        os.chown(folder, 0, USER)
        folder.chmod(0o2770)
        for name, text in (files or {}).items():
            (folder / name).write_text(text)
            (folder / name).chmod(mode)
        return folder


class Container:
    def __init__(self, host, env, mounts, read_only=(), image_env=IMAGE_ENV):
        self.words = ["--die-with-parent", "--unshare-pid", "--as-pid-1", "--clearenv"]
        # A folder that bwrap makes on the way to a file is closed to the user.
        self.words += ["--dir", "/etc"]
        self.words += ["--proc", "/proc", "--dev-bind" if NEEDS_GPU else "--dev", "/dev"]
        self.words += ["/dev"] if NEEDS_GPU else []
        for path in ("/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/ld.so.cache"):
            self.words += ["--ro-bind-try", path, path]
        self.words += ["--ro-bind-try", "/etc/alternatives", "/etc/alternatives"]
        self.words += ["--ro-bind", BIN, "/usr/local/bin", "--ro-bind", host.hosts, "/etc/hosts"]
        for path, folder in mounts.items():
            self.words += ["--dir", path, "--ro-bind" if path in read_only else "--bind"]
            self.words += [folder, path]
        for name, value in (image_env | {"PATH": "/usr/local/bin:/usr/bin"} | env).items():
            self.words += ["--setenv", name, value]
        self.words += ["--remount-ro", "/", "--chdir", "/", "setpriv", "--pdeathsig=keep"]
        self.words += [f"--reuid={USER}", f"--regid={USER}", "--clear-groups", "--no-new-privs"]
        self.enter = ["netns", "exec", host.name, find("bwrap")]
        self.log = host.folder / "server.log"

    def run(self, *command, status=0):
        return call("ip", *self.enter, *self.words, *command, status=status)

    def passes(self, command):
        words = [find("ip"), *self.enter, *self.words, *command]
        return subprocess.run(words, capture_output=True, timeout=60).returncode == 0

    @contextlib.contextmanager
    def serving(self, command, probe):
        """Waits until `probe` passes. Afterwards the server must end well on SIGTERM."""
        assert not self.passes(probe)
        reader, writer = os.pipe()
        words = [find("ip"), *self.enter, "--info-fd", str(writer), *self.words, *command]
        with self.log.open("w") as log:
            process = subprocess.Popen(words, pass_fds=[writer], stderr=log)
        os.close(writer)
        with os.fdopen(reader) as info:
            server = json.load(info)["child-pid"]
        try:
            wait_until(lambda: process.poll() is not None or self.passes(probe))
            assert process.poll() is None, self.log.read_text()
            yield
        finally:
            if process.poll() is None:
                os.kill(server, signal.SIGTERM)
            process.wait(60)
        assert process.returncode == 0, self.log.read_text()

    def metrics(self):
        fetch = (
            "import urllib.request as r; print(r.urlopen('http://127.0.0.1:7771/metrics').read())"
        )
        return self.run("/usr/bin/python3", "-c", fetch).stdout

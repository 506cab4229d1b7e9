"""A server with metrics and a JSON log, and calls to it with any metadata."""

import contextlib
import json
import re
import subprocess
import urllib.request

import grpc
from conftest import BIN, ENVIRONMENT, NEEDS_GPU, sparsectl, wait_until
from google.protobuf import text_format

from sparsed.v1 import service_pb2 as service

# Ignores any proxy of the environment.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    with OPENER.open(url, timeout=30) as reply:
        return reply.read().decode()


def batch(text):
    return text_format.Parse(text, service.ExecuteRequest())


class Watched:
    """`token` goes with every call."""

    def __init__(self, log, token):
        self.log = log
        self.token = token
        self.address = re.search(r"listening on ([\d.:]+)", log.read_text())[1]
        self.scraped = re.search(r"metrics on ([\d.:]+)", log.read_text())[1]
        self.channel = grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])

    @classmethod
    @contextlib.contextmanager
    def start(cls, folder, *flags, token="", log_format="json"):
        log = folder / "sparsed.log"
        words = [BIN / "sparsed", "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", *flags]
        words += [f"--log-format={log_format}", f"--backend={'cuda' if NEEDS_GPU else 'cpu'}"]
        with log.open("w") as file:
            process = subprocess.Popen(words, stderr=file, env=ENVIRONMENT)
        try:
            wait_until(lambda: process.poll() is not None or "listening on" in log.read_text())
            assert process.poll() is None, log.read_text()
            server = cls(log, token)
            with server.channel:
                yield server
        finally:
            process.terminate()
            process.wait(60)
        assert process.returncode == 0, log.read_text()

    def ctl(self, *words, **options):
        env = {"SPARSED_TOKEN": self.token} if self.token else {}
        return sparsectl("--server", self.address, *words, env=env, **options)

    def call(self, method, request, metadata=()):
        """The status code. A list of requests makes it a stream."""
        path = f"/sparsed.v1.SparseService/{method}"
        metadata = [*metadata, *([("authorization", f"Bearer {self.token}")] if self.token else [])]
        try:
            if isinstance(request, list):
                requests = (each.SerializeToString() for each in request)
                list(self.channel.stream_stream(path)(requests, metadata=metadata, timeout=60))
            else:
                unary = self.channel.unary_unary(path)
                unary(request.SerializeToString(), metadata=metadata, timeout=60)
        except grpc.RpcError as error:
            return error.code()
        return grpc.StatusCode.OK

    def page(self):
        return fetch(f"http://{self.scraped}/metrics")

    def metrics(self):
        lines = (line.rsplit(" ", 1) for line in self.page().splitlines() if line[0] != "#")
        return {name.removeprefix("sparsed_"): float(value) for name, value in lines}

    def lines(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

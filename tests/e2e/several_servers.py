"""Several real servers, and where the rules say that a name goes among them."""

import collections
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from conftest import Server, sparsectl


def ranking(key, ids="abc"):
    return sorted(ids, key=lambda i: hashlib.sha256(f"{key}\0{i}".encode()).digest(), reverse=True)


def name_on(server, ids="abc"):
    return next(name for name in map("m{}".format, range(99)) if ranking(name, ids)[0] == server)


class Cluster:
    """Servers by their ids. Each keeps its address and its data directory across a restart."""

    def __init__(self, stack):
        self.stack = stack
        self.servers = {}

    def __getitem__(self, name):
        return self.servers[name]

    def start(self, name, *flags, listen=None, memory="256MiB"):
        flags += f"--server-id={name}", f"--data-dir=data-{name}", f"--memory-limit={memory}"
        server = Server(*flags, listen=listen or f"unix:{name}.sock", backend="cpu")
        self.servers[name] = self.stack.enter_context(server)

    def start_three(self, **options):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: self.start(name, **options), "abc"))
        self.servers = dict(sorted(self.servers.items()))

    def kill(self, name):
        self[name].process.kill()
        self[name].wait()

    def addresses(self):
        return ",".join(server.address for server in self.servers.values())

    def ctl(self, *words, **options):
        return sparsectl("--server", self.addresses(), *words, **options)

    def json(self, *words, **options):
        return json.loads(self.ctl("--json", *words, **options).stdout)

    def holders(self):
        ids = {server.address: name for name, server in self.servers.items()}
        found = collections.defaultdict(set)
        for item in self.json("ls"):
            found[item["name"]].add(ids[item["server"]])
        return found

    def put(self, name, value, *flags, **options):
        np.save("value.npy", np.array([float(value)]))
        return self.ctl("put", "value.npy", "--name", name, *flags, **options)

    def value(self, name):
        self.ctl("get", name, "-o", "got.npy")
        return np.load("got.npy")[0]

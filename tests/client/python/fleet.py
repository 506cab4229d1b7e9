"""Servers that a test adds, kills and brings back."""

import contextlib

from conftest import Server

import sparsed

FLAGS = "--memory-limit=256MiB", "--log-level=error"


class Fleet(contextlib.ExitStack):
    """Each server is known by its id, and keeps its address and its disk."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._servers = {}

    def reset(self, ids):
        """Afterwards just these run, and hold nothing."""
        for id in list(self._servers):
            if id not in ids:
                self.kill(id)
                del self._servers[id]
        for id in ids:
            if id not in self._servers or self._servers[id].process.poll() is not None:
                self.start(id)
            with sparsed.connect(self.address(id)) as gpu:
                for value in gpu.objects():
                    value.delete()

    def address(self, id):
        return f"unix:{self._folder}/{id}"

    @property
    def addresses(self):
        return [self.address(id) for id in self._servers]

    def data_dir(self, id):
        return self._folder / f"{id}.data"

    def id_at(self, address):
        return address.rpartition("/")[2]

    def start(self, id):
        flags = *FLAGS, "--server-id", id, "--data-dir", self.data_dir(id)
        self._servers[id] = self.enter_context(Server(*flags, listen=self.address(id)))

    def kill(self, id):
        self._servers[id].process.kill()
        self._servers[id].wait()

    def holders(self, name):
        """The addresses of those that run and have the name, by their own word."""
        found = set()
        for server in self._servers.values():
            if server.process.poll() is None:
                with sparsed.connect(server.address) as gpu:
                    found |= {server.address} if name in gpu else set()
        return found

"""Servers that a test adds, kills and brings back."""

import contextlib

from conftest import Server

import sparsed

FLAGS = "--memory-limit=256MiB", "--log-level=error"


class Fleet(contextlib.ExitStack):
    """Each server is known by its id, and keeps its address and its disk."""

    def __init__(self, folder, ids):
        super().__init__()
        self._folder = folder
        self._servers = {}
        for id in ids:
            self.start(id)

    def address(self, id):
        return f"unix:{self._folder}/{id}"

    @property
    def addresses(self):
        return [self.address(id) for id in self._servers]

    def id_at(self, address):
        return address.rpartition("/")[2]

    def start(self, id):
        flags = *FLAGS, "--server-id", id, "--data-dir", self._folder / f"{id}.data"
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

"""A server that runs as a child of this process, for this process alone."""

import importlib.util
import os
import shutil
import signal
import subprocess
import tempfile

from sparsed import _fork, errors

# A shell stands between, and stops the server when its input brings a line or ends. So the server
# goes with this process however that dies, and not with the thread that started it, as it would
# with PR_SET_PDEATHSIG. A suspended server acts on a signal only once it continues.
# $0 is the folder of the sockets.
_WATCHDOG = """
"$@" --ready-fd=3 3>&1 >&2 &
exec >&-
read -r _
kill $! 2>/dev/null
kill -CONT $! 2>/dev/null
wait
command -p rm -rf -- "$0"
"""
# How the variables begin that are meant for a shared server, or for its clients.
_NOT_INHERITED = ("SPARSED_DATA_DIR", "SPARSED_TOKEN", "SPARSED_TLS_", "SPARSED_METRICS_LISTEN")
# With the 32 hardware queues of a shared server, a GPU has room for only some eight processes.
_DEFAULTS = {"CUDA_DEVICE_MAX_CONNECTIONS": "8"}
_SECONDS_BEFORE_KILL = 10


def _search_path() -> str:
    """The programs that pip installed beside this package come before those on the PATH."""
    package = importlib.util.find_spec("sparsed_server")
    folders = (package and package.submodule_search_locations) or []
    return os.pathsep.join([*(os.path.join(f, "bin") for f in folders), *os.get_exec_path()])


class PrivateServer:
    def __init__(self, program: str | os.PathLike[str], flags: dict[str, object]) -> None:
        if (path := shutil.which(program, path=_search_path())) is None:
            raise FileNotFoundError(
                f"cannot find the server {os.fspath(program)!r}: install the wheel "
                "sparsed_server, put the program on the PATH, or pass program=..."
            )
        folder = self._folder = tempfile.mkdtemp(prefix="sparsed-")
        defaults = {
            "listen": f"unix:{folder}/grpc",
            "shared_socket": f"{folder}/regions",
            "log_level": "warn",
        }
        words = [
            f"--{flag.replace('_', '-')}={value}" for flag, value in (defaults | flags).items()
        ]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, folder, path, *words],
            # Nobody is left to read what its work would give.
            env=_DEFAULTS | inherited | {"SPARSED_DRAIN_SECONDS": "1"},
            bufsize=0,  # A buffer has a lock, which a forked child might find taken.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C at a prompt must not reach it.
        )
        _fork.watch(self)
        assert self._shell.stdout is not None
        try:
            self.address = os.fsdecode(self._shell.stdout.readline().rstrip(b"\n"))
            if not self.address:
                raise errors.UnavailableError("the private server did not start; stderr says why")
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self._shell.returncode is not None:
            return
        try:
            self._shell.communicate(b"\n", _SECONDS_BEFORE_KILL)
        except subprocess.TimeoutExpired:
            os.killpg(self._shell.pid, signal.SIGKILL)
            self._shell.wait()
            shutil.rmtree(self._folder, ignore_errors=True)

    def disown(self) -> None:
        """In a forked child, whose copy of the shell's input would keep that from ending."""
        self._shell.returncode = 0
        for pipe in self._shell.stdin, self._shell.stdout:
            assert pipe is not None
            pipe.close()

"""A server that runs as a child of this process, for this process alone."""

import os
import shutil
import subprocess
import tempfile

from sparsed import errors

# A shell stands between, and stops the server when its input brings a line or ends. So the server
# goes with this process however that dies, and not with the thread that started it, as it would
# with PR_SET_PDEATHSIG. $0 is the folder of the sockets.
_WATCHDOG = """
"$@" --ready-fd=3 3>&1 >&2 &
exec >&-
read -r _
kill $! 2>/dev/null
wait
rm -rf -- "$0"
"""
# How the variables begin that are meant for a shared server, or for its clients.
_NOT_INHERITED = ("SPARSED_DATA_DIR", "SPARSED_TOKEN", "SPARSED_TLS_", "SPARSED_METRICS_LISTEN")
# With the 32 hardware queues of a shared server, a GPU has room for only some eight processes.
_DEFAULTS = {"CUDA_DEVICE_MAX_CONNECTIONS": "8"}


class PrivateServer:
    def __init__(self, program: str | os.PathLike[str], flags: dict[str, object]) -> None:
        if (path := shutil.which(program)) is None:
            raise FileNotFoundError(
                f"cannot find the server {os.fspath(program)!r}: put it on the PATH, or pass "
                "program=..."
            )
        folder = tempfile.mkdtemp(prefix="sparsed-")
        defaults = {
            "listen": f"unix:{folder}/grpc",
            "shared_socket": f"{folder}/regions",
            "log_level": "warn",
        }
        words = [
            f"--{flag.replace('_', '-')}={value}" for flag, value in (defaults | flags).items()
        ]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self._owner = os.getpid()
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, folder, path, *words],
            # Nobody is left to read what its work would give.
            env=_DEFAULTS | inherited | {"SPARSED_DRAIN_SECONDS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C at a prompt must not reach it.
        )
        assert self._shell.stdout is not None
        self.address = os.fsdecode(self._shell.stdout.readline().rstrip(b"\n"))
        if not self.address:
            self.stop()
            raise errors.UnavailableError("the private server did not start; stderr says why")

    def stop(self) -> None:
        if os.getpid() == self._owner and self._shell.returncode is None:
            self._shell.communicate(b"\n")

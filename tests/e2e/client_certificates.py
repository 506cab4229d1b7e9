"""Certificates for the tests of clients, made with openssl."""

import shutil
import subprocess

import pytest

NAME = "sparsed.test"
NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


def make_certificates(folder):
    """NAME.pem and NAME.key for: ca; server and client, which it issued; and a stranger."""
    if shutil.which("openssl") is None:
        pytest.skip("openssl is not installed")

    def make(name, *more):
        words = f"req -x509 -days 1 {NEW_KEY} -subj /CN={name} -keyout {name}.key -out {name}.pem"
        subprocess.run(
            ["openssl", *words.split(), *more], cwd=folder, check=True, capture_output=True
        )

    issued = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("ca")
    make("stranger")
    make("server", *issued, "-addext", f"subjectAltName=DNS:{NAME},IP:127.0.0.1")
    make("client", *issued)
    locking = "pkey -in client.key -aes128 -passout pass:word -out locked.key"
    subprocess.run(["openssl", *locking.split()], cwd=folder, check=True)
    pem = (folder / "ca.pem").read_bytes()
    (folder / "windows.pem").write_bytes(b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"))
    (folder / "cut.pem").write_bytes(pem + pem[:200])
    return folder

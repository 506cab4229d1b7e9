"""Tokens, certificates and keys: where they come from, and whether they are sound.

gRPC would take a bad one without a word, and then fail every call. No error holds their contents.
"""

import codecs
import os
import re
import ssl
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from sparsed._relay_process import TlsFiles

File: TypeAlias = str | os.PathLike[str]

# gRPC refuses a call whose metadata passes 8 KB.
_MAX_TOKEN_LENGTH = 4096
_MAX_FILE_BYTES = 4 << 20


@dataclass(frozen=True)
class Credentials:
    """None means unset."""

    token: str | None = field(default=None, repr=False)
    token_file: File | None = None
    tls: bool | None = None
    ca_cert: File | None = None
    client_cert: File | None = None
    client_key: File | None = None
    tls_server_name: str | None = None
    insecure: bool | None = None

    @property
    def asks_for_tls(self) -> bool:
        files = self.ca_cert, self.client_cert, self.client_key
        return bool(self.tls or self.tls_server_name or any(files))

    def with_environment(self) -> "Credentials":
        """Fills in what is unset. A variable that is empty counts as absent."""
        filled = replace(self, insecure=_switch(self.insecure, "SPARSED_CLIENT_INSECURE"))
        if not self.token and not self.token_file:
            file = os.environ.get("SPARSED_TOKEN_FILE")
            token = None if file else os.environ.get("SPARSED_TOKEN")
            filled = replace(filled, token=token, token_file=file)
        if self.tls is False:
            return filled
        return replace(
            filled,
            tls=_switch(self.tls, "SPARSED_TLS"),
            ca_cert=self.ca_cert or os.environ.get("SPARSED_CA_CERT"),
            client_cert=self.client_cert or os.environ.get("SPARSED_CLIENT_CERT"),
            client_key=self.client_key or os.environ.get("SPARSED_CLIENT_KEY"),
            tls_server_name=self.tls_server_name or os.environ.get("SPARSED_TLS_SERVER_NAME"),
        )

    def read_token(self) -> str:
        """Empty if there is none."""
        if self.token and self.token_file:
            raise ValueError("give a token or a token file, not both")
        if self.token_file:
            text = _read("token file", self.token_file).decode("latin-1")
            return _clean_token(text, f"the token in {os.fspath(self.token_file)!r}")
        return _clean_token(self.token, "the token") if self.token else ""

    def read_tls_files(self) -> TlsFiles:
        roots = None
        if self.ca_cert:
            roots = _read_certificates("CA file", self.ca_cert)
        elif system := ssl.get_default_verify_paths().cafile:  # grpcio's wheels have their own.
            roots = _read("CA file", system)
        if bool(self.client_cert) != bool(self.client_key):
            missing = "key" if self.client_cert else "certificate"
            raise ValueError(
                f"a client certificate and its key go together, and the {missing} is missing"
            )
        if not self.client_cert or not self.client_key:
            return roots, None, None
        chain = _read_certificates("client certificate file", self.client_cert)
        key = _read("client key file", self.client_key)
        _check_key(os.fspath(self.client_cert), os.fspath(self.client_key))
        return roots, key, chain


def _switch(given: bool | None, variable: str) -> bool | None:
    text = os.environ.get(variable, "").strip().lower()
    if given is not None or not text:
        return given
    if text not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError(f"{variable} is 1 or 0, not {text!r}")
    return text in ("1", "true", "yes", "on")


def _read(what: str, file: File) -> bytes:
    name = os.fsdecode(file)
    if "-----BEGIN" in name:
        raise ValueError(f"give the name of the {what}, not its contents")
    try:
        with open(name, "rb") as stream:
            contents = stream.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise OSError(error.errno, f"cannot read the {what} {name!r}: {error.strerror}") from None
    if len(contents) > _MAX_FILE_BYTES:
        raise ValueError(
            f"cannot read the {what} {name!r}: it has over {_MAX_FILE_BYTES >> 20} MiB"
        )
    return contents.removeprefix(codecs.BOM_UTF8)


def _clean_token(text: str, source: str) -> str:
    if not (token := text.strip(" \t\r\n")):
        raise ValueError(f"{source} is empty")
    if len(token) > _MAX_TOKEN_LENGTH or not re.fullmatch("[!-~]+", token):
        raise ValueError(
            f"{source} must be one word of at most {_MAX_TOKEN_LENGTH} printable ASCII characters"
        )
    return token


def _read_certificates(what: str, file: File) -> bytes:
    pem = _read(what, file)
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=pem.decode("ascii", "ignore"))
    except (ssl.SSLError, ValueError):
        raise ValueError(
            f"the {what} {os.fspath(file)!r} holds no PEM certificate, or a damaged one"
        ) from None
    return pem


def _check_key(certificate: str, key: str) -> None:
    try:
        # Without a password, OpenSSL would ask for one on the terminal.
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(certificate, key, password="")
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            fault = f"the client key {key!r} does not belong to the certificate {certificate!r}"
        else:
            fault = f"the client key file {key!r} holds no PEM key, or one with a passphrase"
        raise ValueError(fault) from None

"""The way to one server: its address, the encryption and the token."""

import contextlib
import ipaddress
import os
import re
import urllib.parse
from typing import Any, TypeAlias

import grpc

from sparsed import _fork, errors
from sparsed._credentials import Credentials

Metadata: TypeAlias = tuple[tuple[str, str], ...]

_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", -1),  # The server bounds its replies.
    ("grpc.use_local_subchannel_pool", 1),  # Otherwise the channels share one connection.
    ("grpc.enable_http_proxy", 0),  # A proxy for the web cannot reach this host or cluster.
    # Pings end a call to a host that has vanished, and keep a firewall from dropping an idle
    # connection. The server allows one every 5 s.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    # By default gRPC takes up to two minutes to find a server that is back, perhaps elsewhere.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
]


def _target(address: str) -> str:
    if path := re.fullmatch(r"unix:(?://(?=/))?([^,]+)", address):
        return "unix:" + urllib.parse.quote(os.fsencode(path[1]))
    # gRPC would take port 443 for one that is missing, and wrap one that is too large.
    if (port := re.fullmatch(r".+:(\d+)", address, re.ASCII)) and int(port[1]) < 2**16:
        return address
    raise ValueError(f"{address!r} is neither host:port nor unix:PATH without a comma")


def _is_loopback(address: str) -> bool:
    """By its spelling alone: what any other name resolves to may change."""
    host = address.rpartition(":")[0].lower()
    with contextlib.suppress(ValueError):
        return ipaddress.IPv4Address(host).is_loopback
    return host in ("localhost", "[::1]")


class Endpoint:
    """Thread-safe. Takes the credentials as they are, without the environment."""

    def __init__(self, address: str, credentials: Credentials) -> None:
        self.address = address
        self._given = credentials
        self._target = _target(address)
        self._unix = address.startswith("unix:")
        encrypted = credentials.asks_for_tls and not self._unix
        self._tls = credentials.read_tls_files() if encrypted else None
        # gRPC's own call credentials refuse a channel without TLS, such as a Unix socket.
        self.authorization = self._read_authorization()
        # W3C says to ignore a malformed trace context.
        parent = os.environ.get("TRACEPARENT", "")
        self.trace: Metadata = (
            (("traceparent", parent),) if re.fullmatch("[!-~]{1,255}", parent) else ()
        )
        private = encrypted or self._unix or _is_loopback(address)
        if self.authorization and not private and not credentials.insecure:
            raise ValueError(
                f"the token would travel unencrypted to {address}: use TLS (tls= or ca_cert=), or "
                "allow that with insecure=True or SPARSED_CLIENT_INSECURE=1"
            )

    def new_channel(self) -> Any:
        name = self._tls and self._given.tls_server_name
        override = [("grpc.ssl_target_name_override", name)] if name else []
        return _fork.open_channel((self._target, [*_OPTIONS, *override], self._tls))

    def replace_token(self, refused: Metadata) -> bool:
        """Reads the token file again, and returns whether there is now another token."""
        # A pipe cannot be read twice.
        if self._given.token_file and os.path.isfile(self._given.token_file):
            with contextlib.suppress(OSError, ValueError):
                self.authorization = self._read_authorization()
        return self.authorization != refused

    def explain(self, error: grpc.RpcError, connecting: bool) -> errors.SparsedError:
        """The exception for a failed call, with what is likely wrong."""
        failure = errors.from_grpc(error, self.address)
        advice = None
        if connecting and type(failure) is errors.UnavailableError and not self._unix:
            advice = self._likely_cause((error.details() or "").lower())
        elif isinstance(failure, errors.UnauthenticatedError) and not self.authorization:
            advice = "set SPARSED_TOKEN_FILE or SPARSED_TOKEN"
        if advice:
            failure.args = (f"{failure}; {advice}",)
        return failure

    def _read_authorization(self) -> Metadata:
        token = self._given.read_token()
        return (("authorization", f"Bearer {token}"),) if token else ()

    def _likely_cause(self, details: str) -> str | None:
        """Advice for the message only: no channel state says why a connection failed."""
        hung_up = re.search("socket closed|reset by peer|broken pipe|end of tcp stream", details)
        if self._tls is None:
            return "if the server uses TLS, give tls=True or ca_cert=" if hung_up else None
        if re.search("peer name|hostname verification", details):
            return "the server's certificate is for another name: give that as tls_server_name="
        if re.search("verify.failed", details):
            return (
                "the server's certificate has expired, or its issuer is not trusted: see ca_cert="
            )
        if re.search("wrong.version", details):
            return "the server does not seem to use TLS"
        if not hung_up and not re.search("handshake|ssl|tsi_", details):
            return None
        if self._given.client_cert:
            return "the server may not accept this client certificate, or may not use TLS"
        return "the server may want a client certificate (client_cert=), or may not use TLS"

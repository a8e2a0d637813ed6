"""Loopback ports that stay free between choosing one and a server's binding it."""

import errno
import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from rftbill.errors import RftbillError

HOST = "127.0.0.1"

# Below the ports that Linux (32768 up) and macOS (49152 up) give to outgoing connections.
_PORTS = range(20000, 30000)


@contextmanager
def reserved_port(preferred: int | None = None) -> Iterator[int]:
    """A free TCP port, `preferred` if possible, that no other stack picks even while its server is down."""
    candidates = random.SystemRandom().sample(_PORTS, 100)
    for port in [preferred, *candidates] if preferred else candidates:
        # The reservation is the UDP port of the same number, which leaves the TCP one to the server.
        with socket.socket(type=socket.SOCK_DGRAM) as reservation:
            try:
                reservation.bind((HOST, port))
            except OSError:
                continue
            if is_free(port):
                yield port
                return
    raise RftbillError(f"found no free port on {HOST} from {_PORTS[0]} to {_PORTS[-1]}")


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise RftbillError(f"cannot listen on {HOST}:{port}: {error.strerror}") from None
        return False
    return True

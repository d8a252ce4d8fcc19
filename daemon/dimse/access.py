"""Who may open an association."""

import socket
from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Address, ip_address

from chestnode.daemon.config import Peer


def may_connect(peers: Collection[Peer], ae_title: str, address: str, *, encrypted: bool = False) -> bool:
    """A listed peer, by AE title and address, and over TLS if it is set to that. With none listed, any local caller."""
    caller = _address(address)
    if not peers:
        return caller.is_loopback
    named = (peer for peer in peers if peer.ae_title == ae_title and (encrypted or not peer.tls))
    return any(caller in _addresses(peer.host) for peer in named)


def _address(text: str) -> IPv4Address | IPv6Address:
    address = ip_address(text)
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


def _addresses(host: str) -> set[IPv4Address | IPv6Address]:
    """Looked up on every call, so that a peer may move."""
    try:
        return {_address(str(found[4][0])) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)}
    except (OSError, UnicodeError):
        return set()

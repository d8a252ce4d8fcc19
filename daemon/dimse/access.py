"""Who may open an association."""

import socket
from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Address, ip_address

from chestnode.daemon.config import Peer


def may_connect(peers: Collection[Peer], ae_title: str, address: str) -> bool:
    """A listed peer, by AE title and address. With none listed, any caller on this machine."""
    caller = _address(address)
    if not peers:
        return caller.is_loopback
    return any(peer.ae_title == ae_title and caller in _addresses(peer.host) for peer in peers)


def _address(text: str) -> IPv4Address | IPv6Address:
    address = ip_address(text)
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


def _addresses(host: str) -> set[IPv4Address | IPv6Address]:
    """Looked up on every call, so that a peer may move."""
    try:
        return {_address(str(found[4][0])) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)}
    except (OSError, UnicodeError):
        return set()

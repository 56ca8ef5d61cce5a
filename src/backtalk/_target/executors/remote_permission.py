"""Which one address `--connect` may reach. No packet goes to it from here."""

import socket
from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address, ip_address

from backtalk._model.errors import SetupError
from backtalk._model.settings.target import Remote


def permitted(remote: Remote) -> Remote:
    """With its address in place of a name, which could later come to mean another host."""
    address = _resolved(remote.host)
    named = str(address) if str(address) == remote.host else f"{remote.host} ({address})"
    if kind := _kind_of_group(address, remote.port):
        raise SetupError(
            f"{named} is {kind} address, and --connect takes one host only.",
            "Give the server's own address: 127.0.0.1 if it runs on this machine.",
        )
    if not (address.is_loopback or remote.allow_remote):
        raise SetupError(
            f"{named} is outside loopback, and fuzzing can crash a system or destroy its data.",
            "If you are allowed to test it, give --allow-remote.",
        )
    return replace(remote, host=str(address))


def _resolved(host: str) -> IPv4Address | IPv6Address:
    if "%" in host:
        raise SetupError(
            f"{host} names an interface, which --connect does not take.",
            "Give the server an address that is not link-local.",
        )
    try:
        answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "it is malformed"
        raise SetupError(
            f"Cannot resolve the name {host}: {reason}.", "Correct it, or give the address."
        ) from None
    # IPv4 first, as that is where most servers that are called `localhost` listen.
    address = min((ip_address(each[4][0]) for each in answers), key=lambda each: each.version)
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def _kind_of_group(address: IPv4Address | IPv6Address, port: int) -> str:
    if address.is_multicast:
        return "a multicast"
    if address.is_unspecified:
        return "the unspecified"
    if isinstance(address, IPv4Address) and _is_broadcast(address, port):
        return "a broadcast"
    return ""


def _is_broadcast(address: IPv4Address, port: int) -> bool:
    """Only the routing table knows a subnet's. Connecting a datagram socket sends nothing."""
    results = []
    for may_broadcast in (False, True):
        with socket.socket(type=socket.SOCK_DGRAM) as unused:
            unused.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, may_broadcast)
            results.append(unused.connect_ex((str(address), port)))
    return results[0] != results[1] or address == IPv4Address("255.255.255.255")

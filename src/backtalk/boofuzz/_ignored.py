"""The parts of a script whose work backtalk does itself, and those that it cannot do."""

from typing import NoReturn

from backtalk.boofuzz._tree import unsupported

# fmt: off
__all__ = [
    "DEFAULT_PROCMON_PORT",
    "BaseMonitor",
    "BasePrimitive",
    "BaseSocketConnection",
    "BoofuzzFailure",
    "CallbackMonitor",
    "CountRepeater",
    "EventHook",
    "FileConnection",
    "FuzzLogger",
    "FuzzLoggerCsv",
    "FuzzLoggerCurses",
    "FuzzLoggerText",
    "Fuzzable",
    "FuzzableBlock",
    "IFuzzLogger",
    "IFuzzLoggerBackend",
    "ISerialLike",
    "ITargetConnection",
    "MustImplementException",
    "NETCONFConnection",
    "NetworkMonitor",
    "ProcessMonitor",
    "ProcessMonitorLocal",
    "ProtocolSession",
    "RawL2SocketConnection",
    "RawL3SocketConnection",
    "Repeater",
    "SSLSocketConnection",
    "SerialConnection",
    "SerialConnectionLowLevel",
    "SizerNotUtilizedError",
    "SocketConnection",
    "SullyRuntimeError",
    "TCPSocketConnection",
    "Target",
    "TimeRepeater",
    "UDPSocketConnection",
    "UnixSocketConnection",
    "main_helper",
    "open_test_run",
    "s_hex_dump",
    "s_lego",
    "s_num_mutations",
]
# fmt: on


class Ignored:
    """Takes any arguments and any call, and does nothing."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __call__(self, *_: object, **__: object) -> "Ignored":
        return self

    def __getattr__(self, name: str) -> "Ignored":
        if name.startswith("__"):
            raise AttributeError(name)
        return Ignored()


class BoofuzzFailure(ValueError):
    """A callback's complaint about a reply. As a ValueError, it does not stop the campaign."""

    def __init__(self, message: object = None) -> None:
        super().__init__(message)


class SullyRuntimeError(Exception):
    """Scripts catch this and the next two. Nothing raises them."""


class SizerNotUtilizedError(Exception):
    pass


class MustImplementException(Exception):
    pass


def _refused(name: str, fix: str) -> type:
    """A class, as scripts call some of these and derive from others."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise unsupported(name, fix)

    return type(name, (), {"__init__": refuse, "__init_subclass__": refuse})


Target = SocketConnection = TCPSocketConnection = UDPSocketConnection = Ignored
SSLSocketConnection = UnixSocketConnection = BaseSocketConnection = ITargetConnection = Ignored
BaseMonitor = CallbackMonitor = NetworkMonitor = ProcessMonitor = ProcessMonitorLocal = Ignored
FuzzLogger = FuzzLoggerCsv = FuzzLoggerCurses = FuzzLoggerText = Ignored
IFuzzLogger = IFuzzLoggerBackend = CountRepeater = TimeRepeater = Ignored
EventHook = ProtocolSession = Repeater = s_hex_dump = Ignored
DEFAULT_PROCMON_PORT = 26002

_ONLY_SOCKETS = "backtalk fuzzes servers on TCP, UDP and Unix sockets."
_OWN_PRIMITIVE = "Use Simple with fuzz_values, or a Block with an encoder."
FileConnection = _refused("FileConnection", _ONLY_SOCKETS)
NETCONFConnection = _refused("NETCONFConnection", _ONLY_SOCKETS)
RawL2SocketConnection = _refused("RawL2SocketConnection", _ONLY_SOCKETS)
RawL3SocketConnection = _refused("RawL3SocketConnection", _ONLY_SOCKETS)
SerialConnection = _refused("SerialConnection", _ONLY_SOCKETS)
ISerialLike = _refused("ISerialLike", _ONLY_SOCKETS)
SerialConnectionLowLevel = _refused("SerialConnectionLowLevel", _ONLY_SOCKETS)
BasePrimitive = _refused("BasePrimitive", _OWN_PRIMITIVE)
Fuzzable = _refused("Fuzzable", _OWN_PRIMITIVE)
FuzzableBlock = _refused("FuzzableBlock", _OWN_PRIMITIVE)
s_lego = _refused("s_lego", "Write the lego as a block, with s_size for its length.")
s_num_mutations = _refused("s_num_mutations", "Remove it: mutation goes on until --time is up.")
main_helper = _refused("main_helper", "Make a Session, connect its requests and call fuzz().")
open_test_run = _refused("open_test_run", "See a campaign with `backtalk status`.")

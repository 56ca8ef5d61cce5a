"""boofuzz's submodules. Scripts import from them what the package itself offers, and a little more.

So each is the same view of those names, and none is a file.
"""

import sys
from collections.abc import Mapping
from types import ModuleType

from backtalk._model.errors import SetupError
from backtalk.boofuzz._ignored import Ignored
from backtalk.boofuzz._tree import unsupported

_PACKAGES = {
    "blocks": "aligned block checksum repeat request size",
    "connections": "base_socket_connection file_connection ip_constants iserial_like"
    " itarget_connection netconf_connection raw_l2_socket_connection raw_l3_socket_connection"
    " serial_connection serial_connection_low_level socket_connection ssl_socket_connection"
    " tcp_socket_connection udp_socket_connection unix_socket_connection",
    "monitors": "base_monitor callback_monitor external_monitor network_monitor pedrpc"
    " process_monitor",
    "primitives": "base_primitive bit_field byte bytes delim dword float from_file group mirror"
    " qword random_data simple static string word",
    "sessions": "session target",
    "utils": "debugger_thread_simple process_monitor_local process_monitor_pedrpc_server",
}
_MODULES = (
    "cli constants event_hook exception fuzz_logger fuzz_logger_csv fuzz_logger_curses"
    " fuzz_logger_db fuzz_logger_text fuzzable fuzzable_block ifuzz_logger ifuzz_logger_backend"
    " legos mutation mutation_context protocol_session protocol_session_reference repeater"
)
_IGNORED = (
    "DebuggerThreadSimple External FuzzLoggerDb Mutation MutationContext ProcessMonitorPedrpcServer"
)
_ERRORS = (
    "BoofuzzNameResolutionError BoofuzzNoSuchTestCase BoofuzzOutOfAvailableSockets"
    " BoofuzzRestartFailedError BoofuzzRpcError BoofuzzSSLError BoofuzzTargetConnectionAborted"
    " BoofuzzTargetConnectionFailedError BoofuzzTargetConnectionReset"
)
_CONSTANTS = {
    "DEFAULT_WEB_UI_ADDRESS": "localhost",
    "DEFAULT_WEB_UI_PORT": 26000,
    "IPV4_PROTOCOL_UDP": 17,
    "RESULTS_DIR": "boofuzz-results",
    "UDP_MAX_LENGTH_THEORETICAL": 65535,
    "UDP_MAX_PAYLOAD_IPV4_THEORETICAL": 65507,
}


class BoofuzzError(Exception):
    """Scripts catch this and its kinds. Nothing raises them."""


class _Missing(SetupError, AttributeError):
    """Also an AttributeError, for the tools that look through every loaded module."""


class _Submodule(ModuleType):
    def __getattr__(self, name: str) -> object:
        error = unsupported(
            f"{self.__name__.rpartition('.')[2]}.{name}",
            "Use the names that `from backtalk.boofuzz import *` gives.",
        )
        raise _Missing(error.problem, error.fix)


def submodules(package: str, offered: Mapping[str, object]) -> dict[str, ModuleType]:
    """Make them importable, and return those that are the package's own attributes."""
    names = dict(offered)
    names |= _CONSTANTS | dict.fromkeys(_IGNORED.split(), Ignored)
    names |= {name: type(name, (BoofuzzError,), {}) for name in _ERRORS.split()}
    names[BoofuzzError.__name__] = BoofuzzError

    def made(path: str) -> ModuleType:
        module = sys.modules[f"{package}.{path}"] = _Submodule(f"{package}.{path}")
        # A star must not bring in `bytes` and `float`, which are modules of `primitives`.
        vars(module).update(names, __all__=list(names), __path__=[])
        return module

    found = {name: made(name) for name in (*_PACKAGES, *_MODULES.split())}
    for name, inner in _PACKAGES.items():
        vars(found[name]).update({each: made(f"{name}.{each}") for each in inner.split()})
    found |= {"ip_constants": found["connections"].ip_constants, "pedrpc": found["monitors"].pedrpc}
    vars(found["pedrpc"]).update(Client=Ignored, Server=Ignored)
    return found

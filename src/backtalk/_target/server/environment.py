"""The environment variables that a server is started with."""

from collections.abc import Mapping

from backtalk._native import installed_file

PRELOAD = "libbacktalk-preload.so"
_FAKE_IDS = "libbacktalk-ids.so"
PRELOAD_SIGNAL = 32
"""Caught by the preload in a server that is to be forked, or woken from its sleeps."""

_SET_BY_EXECUTORS = ("BACKTALK_PARK_SOCKET", "LD_BIND_NOW")
_PADDING_BYTES = 64
_DEFAULTS = {
    "GOTRACEBACK": "crash",  # so that a panic ends in a signal, where gdb can stop
    "GORACE": "exitcode=0",
    "PYTHONUNBUFFERED": "1",
    "RUST_BACKTRACE": "1",
    "RUST_LIB_BACKTRACE": "0",  # or every error value might capture a stack, and not only a panic
    # Once AFL++'s runtime has tried to start its fork server, it aborts at an instrumented plug-in.
    "__AFL_DEFER_FORKSRV": "1",
}
# A report must end in a signal, or it would pass for a clean exit. backtalk looks up the names in
# it, once for each address, as a sanitizer would take longer over that than over many cases.
_SANITIZER_DEFAULTS = {
    "ASAN_OPTIONS": "allocator_may_return_null=1:detect_odr_violation=0",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
    "MSAN_OPTIONS": "halt_on_error=1:allocator_may_return_null=1",
    "LSAN_OPTIONS": "",
}
# A server goes on after a race, so that one does not hide the next, and exits as it would have.
_TSAN_DEFAULTS = "exitcode=0:report_thread_leaks=0:report_signal_unsafe=0"
# gcc's libasan wants to be loaded first, for its malloc. The preload has none.
_ALWAYS = {"ASAN_OPTIONS": "verify_asan_link_order=0"}


def server_environment(
    user: Mapping[str, str], detect_leaks: bool = False, line_buffered: bool = False
) -> dict[str, str]:
    """The user's own settings win, but for those without which no fault would be seen."""
    environment = _DEFAULTS | dict(user)
    for name, defaults in _SANITIZER_DEFAULTS.items():
        parts = (defaults, "symbolize=0", user.get(name), _ALWAYS.get(name))
        environment[name] = _joined(*parts, "abort_on_error=1", f"detect_leaks={detect_leaks:d}")
    environment["TSAN_OPTIONS"] = _tsan_options(user.get("TSAN_OPTIONS", ""))
    if line_buffered:
        environment["BACKTALK_LINE_BUFFERED"] = "1"
    if detect_leaks:
        environment["BACKTALK_LEAKS"] = "1"
    preload = installed_file(PRELOAD)
    if " " in str(preload):
        environment["LD_LIBRARY_PATH"] = _joined(user.get("LD_LIBRARY_PATH"), str(preload.parent))
    own = _as_preloaded(PRELOAD)
    environment["LD_PRELOAD"] = _joined(user.get("LD_PRELOAD"), user.get("AFL_PRELOAD"), own)
    return environment


def _tsan_options(user: str) -> str:
    symbolize = f"symbolize={'suppressions' in user:d}"  # suppressions go by names
    # Its own format leaves out the folder of a module.
    return _joined(_TSAN_DEFAULTS, symbolize, user, "stack_trace_format=DEFAULT")


def even_out(environment: dict[str, str]) -> None:
    """Make it as large on every executor: a server that sets its title runs over all of it."""
    padding = _PADDING_BYTES
    for name in _SET_BY_EXECUTORS:
        padding -= len(environment.get(name, ""))
        if name not in environment:
            environment[name.lower()] = ""
    environment["BACKTALK_PADDING"] = "-" * padding


def preload_fake_ids(environment: dict[str, str]) -> None:
    """Ahead of the preload, which would take the calls that are to be faked for failures."""
    others, _, own = environment["LD_PRELOAD"].rpartition(":")
    environment["LD_PRELOAD"] = _joined(others, _as_preloaded(_FAKE_IDS), own)


def _as_preloaded(library: str) -> str:
    """LD_PRELOAD is split at spaces, but the search path is not."""
    path = str(installed_file(library))
    return library if " " in path else path


def _joined(*parts: str | None) -> str:
    return ":".join(filter(None, parts))

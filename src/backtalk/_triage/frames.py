"""Telling a server's own frames from those of the runtime that noticed its fault."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from backtalk._model.outcome import Location

Stack = tuple[Location, ...]

_RUNTIME_MODULE = re.compile(
    r"(ld-|ld64|linux-vdso|lib(c|m|pthread|gcc_s|stdc\+\+|c\+\+(abi)?|\w{1,3}san|clang_rt)[.-]"
    r"|libbacktalk-)"
)
# clang links its sanitizers into the program, with their own versions of libc's functions.
_RUNTIME_FUNCTION = re.compile(
    r"_+(\w{1,3}san|sanitizer|interceptor)_|.*\b__(\w{1,3}san|sanitizer)::"
    r"|(operator (new|delete)|printf_common|Memcmp\w+)\b"
    r"|(free|[mc]alloc|realloc|mem(cpy|move|set|cmp|chr)|bcmp|read|write|recv|send|f?puts"
    r"|strn?(cpy|cat|len|cmp|casecmp|dup)|str(r?chr|str|c?spn|to[kl])|v?(f|s|sn|as)?printf)$"
)
# A static program holds the C library itself, which has symbols but no source lines.
_LINKED_LIBRARY = re.compile(
    r"__|_IO_|_int_|(_start|raise|gsignal|abort|pthread_kill|malloc_\w+|munmap_chunk|unlink_chunk)\b"
)
_RUNTIME_SOURCE = re.compile(
    r"/rustc[/-].*/library/"
    r"|/compiler-rt/|/libsanitizer/|^/usr/(lib/gcc/.*/)?include/|(^|/)sysdeps/(unix|posix|x86|aarch)"
)
_ALLOCATOR = re.compile(r"alloc|(mem|str|strn)dup|^(x|\w{1,6}_)?free$", re.I)
_INTERCEPTOR = re.compile(r"_+interceptor_")
_FATAL_WORDS = {"die", "exit", "panic", "abort", "assert", "bug", "bail", "croak", "unreachable"}
# `cmd_abort` serves a request of that name.
_HANDLER_WORDS = {"on", "handle", "handler", "cmd", "command", "do"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_INTERPRETER_MODULE = re.compile(r"(lib)?(python|pypy|node|jvm|ruby|perl|php|lua|tcl)|.*\.cpython-")
_INTERPRETER_LOOP = re.compile(r"_PyEval_|luaV_execute|JS_CallInternal|Builtins_|duk_js_execute")
_RECURSION_DEPTH = 24


def is_runtime(location: Location) -> bool:
    return bool(
        _RUNTIME_MODULE.match(location.module)
        or _RUNTIME_FUNCTION.match(location.function)
        or _RUNTIME_SOURCE.search(location.file)
        or (not location.file and _LINKED_LIBRARY.match(location.function))
    )


def own_frames(stack: Sequence[Location]) -> Stack:
    """The stack from the server's innermost frame to its outermost."""
    own = [n for n, each in enumerate(stack) if not is_runtime(each)]
    while own and _serves_an_interceptor(stack[own[0] :]):
        own.pop(0)
    return tuple(stack[own[0] : own[-1] + 1]) if own else ()


def _serves_an_interceptor(stack: Sequence[Location]) -> bool:
    """Whatever a sanitizer's version of a libc function calls is the sanitizer's own.

    A callback, as of `qsort`, is called through libc, which is another module.
    """
    alike = takewhile(lambda each: not each.file and each.module == stack[0].module, stack)
    return any(_INTERCEPTOR.match(each.function) for each in alike)


def past_fatal_wrappers(stack: Stack) -> Stack:
    """The stack from the function that found the problem, without wrappers such as `fatal`."""
    wrappers = [n for n, each in enumerate(stack[:-1]) if _is_fatal_wrapper(each.function)]
    start = 0
    for n in wrappers:
        # A wrapper may end through one helper with any name, such as `cleanup`.
        if n <= start + 1:
            start = n + 1
    return stack[start:]


def _is_fatal_wrapper(function: str) -> bool:
    name = re.split(r"::|\.", function.partition("(")[0] or function)[-1]
    words = {word.lower() for word in _WORD.findall(name)}
    is_fatal = "fatal" in name.lower() or not words.isdisjoint(_FATAL_WORDS)
    return is_fatal and words.isdisjoint(_HANDLER_WORDS)


def looping_frames(samples: Sequence[Stack]) -> Stack:
    """The stack from the innermost function that is in every sample: the one that never returns."""
    outermost_first = [own[::-1] for own in map(own_frames, samples) if own]
    levels = zip(*outermost_first, strict=False)
    shared = takewhile(lambda level: len({each.name for each in level}) == 1, levels)
    stack = tuple(min(level, key=lambda each: each.line) for level in shared)[::-1]
    return if_named(stack)


def call_of_loop(samples: Sequence[Stack]) -> Location | None:
    """The call that never returns, which needs no names. The last sample ends in its callee."""
    stacks = [own for own in map(own_frames, samples) if own]
    if not stacks or _is_interpreted(stacks[-1]) or not (callers := stacks[-1][1:]):
        return None
    return callers[0] if all(each[-len(callers) :] == callers for each in stacks) else None


def if_named(stack: Stack) -> Stack:
    """The stack, unless its top frame has no name or is an interpreter's. Those name no bug."""
    return stack if stack and stack[0].function and not _is_interpreted(stack) else ()


def _is_interpreted(stack: Stack) -> bool:
    loops = (each.module for each in stack if _INTERPRETER_LOOP.match(each.function))
    return bool(_INTERPRETER_MODULE.match(stack[0].module)) or stack[0].module in loops


def past_allocators(stack: Stack) -> Stack:
    """The stack without allocation wrappers such as `xmalloc` at its top."""
    first = next((n for n, each in enumerate(stack) if not _ALLOCATOR.search(each.function)), 0)
    return stack[first:]


def from_recursion(stack: Stack) -> Stack | None:
    """For a runaway recursion, a stack that begins the same wherever it ran out. Otherwise None."""
    # Only the top of a stack is recorded. In a runaway recursion even its last frame recurs.
    if len(stack) < _RECURSION_DEPTH or stack[-1].name not in _cycle_of(stack):
        return None
    return from_cycle(stack)


def from_cycle(stack: Stack) -> Stack:
    """From the alphabetically first of the functions that recur. Empty if none does."""
    cycle = _cycle_of(stack)
    return stack[[each.name for each in stack].index(min(cycle)) :] if cycle else ()


def _cycle_of(stack: Stack) -> list[str]:
    counts = Counter(each.name for each in stack if not is_runtime(each))
    return [name for name, count in counts.items() if count > 1]


def caller_of(stack: Stack) -> Location | None:
    """The call that led to the innermost function, past any calls of itself."""
    callers = (each for each in stack[1:] if not is_runtime(each))
    return next((each for each in callers if each.name != stack[0].name), None)

"""Prints all that it can see of its own running, which Python's agent must not change."""

import asyncio
import atexit
import sys
import threading
import traceback


class Noisy:
    """Says what is done to it."""

    def __init__(self, name):
        print("make", name)
        self.name = name

    def __getattribute__(self, name):
        print("attribute", name)
        return object.__getattribute__(self, name)

    def __eq__(self, other):
        print("equal in", sys._getframe(1).f_code.co_name)
        return "yes"

    def __lt__(self, other):
        return []

    def __contains__(self, item):
        raise LookupError(item)

    def __getitem__(self, key):
        return key

    def __del__(self):
        print("gone" if sys is not None else "")


class NoisyText(str):
    def __getitem__(self, key):
        print("sliced")

    def encode(self):
        print("encoded")


class NoisyTable(dict):
    def __iter__(self):
        print("iterated")

    def get(self, key):
        return super().get(key, "none")


def annotated(first: 1 == 2 or int = 3 > 2) -> 1 in (2, 3):
    """Only a docstring."""


def generator():
    print((yield 1) == (yield 2), (found := "a") in "abc", found)


def matching(value):
    match value:
        case ["go", "up" | "down" as way]:
            return way
        case {"key": 1} | -5:
            return "odd"
    return [each for each in value if each != "b"], locals().keys()


async def later(value):
    await asyncio.sleep(0)
    return value


async def comparing():
    print(await later("a") == await later("b"), await later(2**100) != "\udcff")


def failing():
    return (
        "word"
        in Noisy("container")
    )  # fmt: skip


print(Noisy("left") == Noisy("right"), Noisy("a") < Noisy("b") < Noisy("never made"))
print(Noisy("table")[1:2, 3], NoisyText("abc").startswith(("x", "a")), NoisyTable(a=1).get("b"))
print(matching(["go", "up"]), matching(-5), matching("abc"), 0 or None, 1 and 2 if [] else 3)
print(hasattr(Noisy("object"), "do_" + "it"), __name__.split(*["a"]), 4 in range(9))
print(__doc__, Noisy.__doc__, annotated.__doc__, failing.__doc__, annotated.__annotations__)
print(sorted(globals()), __file__, type(__loader__), sys.argv, sys.path, len(dir(__builtins__)))
running = generator()
print(next(running), running.send(5), next(running, "over"))
thread = threading.Thread(target=asyncio.run, args=[comparing()])
thread.start()
thread.join()
traceback.print_stack()
try:
    import broken  # noqa: F401
except SyntaxError:
    traceback.print_exc()
import warning  # noqa: E402, F401

left_to_the_end = Noisy("last")
atexit.register(print, "at exit")
if "fail" in sys.argv:
    failing()

"""Prints the kind of traceback that its argument names."""

import asyncio
import logging
import sys
import threading


def fail():
    raise OSError("no room")


def plain():
    fail()


def thread():
    threading.Thread(target=fail).start()


def chained():
    try:
        {}["key"]
    except KeyError:
        fail()


async def failing():
    fail()


def task():
    async def forget():
        asyncio.create_task(failing())  # noqa: RUF006
        await asyncio.sleep(0.01)

    asyncio.run(forget())


def group():
    async def gather():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(failing())

    asyncio.run(gather())


def recursion():
    recursion()


def handled():
    try:
        fail()
    except OSError:
        logging.exception("turned a request down")


def hangup():
    def write():
        raise BrokenPipeError

    threading.Thread(target=write).start()


def library():
    threading.Thread(target=logging.Formatter, args=["no fields"]).start()


globals()[sys.argv[1]]()

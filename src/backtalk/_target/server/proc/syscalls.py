"""The system calls in which a server waits, by this machine's numbers."""

from enum import Enum, auto

from backtalk._target.sandbox.libc import IS_ARM

# Each name's number on x86-64 and on arm64, which has none for the older calls.
_NUMBERS = {
    "read": (0, 63),
    "readv": (19, 65),
    "recvfrom": (45, 207),
    "recvmsg": (47, 212),
    "recvmmsg": (299, 243),
    "accept": (43, 202),
    "accept4": (288, 242),
    "poll": (7, None),
    "ppoll": (271, 73),
    "select": (23, None),
    "pselect6": (270, 72),
    "epoll_wait": (232, None),
    "epoll_pwait": (281, 22),
    "epoll_pwait2": (441, 441),
    "futex": (202, 98),
    "flock": (73, 32),
    "fcntl": (72, 25),
    "futex_waitv": (449, 449),
    "futex_wait": (455, 455),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "mq_timedsend": (242, 182),
    "mq_timedreceive": (243, 183),
    "write": (1, 64),
    "writev": (20, 66),
    "io_uring_enter": (426, 426),
    "wait4": (61, 260),
    "waitid": (247, 95),
    "nanosleep": (35, 101),
    "clock_nanosleep": (230, 115),
    "rt_sigsuspend": (130, 133),
    "rt_sigtimedwait": (128, 137),
    "pause": (34, None),
}


def _numbers(*names: str) -> frozenset[int]:
    return frozenset(n for name in names if (n := _NUMBERS[name][IS_ARM]) is not None)


_ON_SOCKET = _numbers("accept", "accept4", "recvfrom", "recvmsg", "recvmmsg")
ON_ONE_DESCRIPTOR = _ON_SOCKET | _numbers("read", "readv")
POLLS_IN_MS = _numbers("poll")
POLLS = _numbers("poll", "ppoll")
SELECTS = _numbers("select", "pselect6")
EPOLL_WAITS = _numbers("epoll_wait", "epoll_pwait", "epoll_pwait2")
SIGNAL_WAITS = _numbers("rt_sigsuspend")
SLEEPS = SIGNAL_WAITS | _numbers("nanosleep", "clock_nanosleep")
CHILD_WAITS = _numbers("wait4", "waitid")
_DEAF_WAITS = SLEEPS | CHILD_WAITS | _numbers("rt_sigtimedwait", "pause")
FUTEXES = _numbers("futex")
_LOCKS = _numbers("flock", "fcntl", "semop", "semtimedop")
MAY_LOCK = _LOCKS | FUTEXES
_QUEUES = _numbers("msgsnd", "msgrcv", "mq_timedsend", "mq_timedreceive")
_EVENTS = _QUEUES | _numbers("futex_waitv", "futex_wait")
TRANSFERS = _numbers("read", "readv", "write", "writev")
MULTIPLEXERS = POLLS | SELECTS | EPOLL_WAITS
WAITS = _ON_SOCKET | MULTIPLEXERS | CHILD_WAITS | FUTEXES


_ALWAYS_TIMED = SLEEPS | _numbers("io_uring_enter")
# Which argument is the timeout: in milliseconds, or a pointer that is null for none.
_TIMEOUT_MS = dict.fromkeys(POLLS_IN_MS, 2) | dict.fromkeys(
    _numbers("epoll_wait", "epoll_pwait"), 3
)
_TIMEOUT_POINTER = {
    **dict.fromkeys(_numbers("ppoll", "rt_sigtimedwait"), 2),
    **dict.fromkeys(_numbers("epoll_pwait2", "futex", "futex_waitv", "semtimedop"), 3),
    **dict.fromkeys(SELECTS | _numbers("futex_wait", "mq_timedsend", "mq_timedreceive"), 4),
}
_FUTEX_OPERATION = 0x7F
_FUTEX_WAIT = 0
_FUTEX_EVENTS, _FUTEX_LOCKS = (_FUTEX_WAIT, 9, 11), (6, 13)
_CONTENDED = 2


class Wait(Enum):
    LOCK = auto()
    EVENT = auto()
    """A condition, a queue or a thread's end: how a pool waits for work, too."""
    CHILD = auto()
    OTHER = auto()
    """For the network or with a timeout, so it can end without the help of another task."""


def wait_of(number: int, arguments: tuple[int, ...]) -> Wait:
    if has_timeout(number, arguments):
        return Wait.OTHER
    if number in FUTEXES:
        operation, value = arguments[1] & _FUTEX_OPERATION, arguments[2]
        if operation in _FUTEX_LOCKS or (operation == _FUTEX_WAIT and value == _CONTENDED):
            return Wait.LOCK
        return Wait.EVENT if operation in _FUTEX_EVENTS else Wait.OTHER
    if number in _LOCKS:
        return Wait.LOCK
    if number in _EVENTS:
        return Wait.EVENT
    return Wait.CHILD if number in CHILD_WAITS else Wait.OTHER


def timeout_ms(number: int, arguments: tuple[int, ...]) -> int | None:
    """None unless the call takes its timeout as a number, and has one."""
    if number not in _TIMEOUT_MS or (value := arguments[_TIMEOUT_MS[number]]) & 1 << 31:
        return None
    return value & 0xFFFFFFFF


def has_timeout(number: int, arguments: tuple[int, ...]) -> bool:
    if number in _TIMEOUT_POINTER:
        return bool(arguments[_TIMEOUT_POINTER[number]])
    return number in _ALWAYS_TIMED or timeout_ms(number, arguments) is not None


def is_deaf(number: int, arguments: tuple[int, ...]) -> bool:
    """Whether nothing but a signal can hand work to a task that is in this call."""
    fields = [b"", *(b"%#x" % each for each in arguments)]
    return number in _DEAF_WAITS or waits_on_nothing(number, fields)


def waits_on_nothing(number: int, fields: list[bytes]) -> bool:
    """Whether this line of /proc/N/syscall is a select or poll that serves as a sleep."""
    return (number in SELECTS and fields[1] == b"0x0") or (number in POLLS and fields[2] == b"0x0")

"""The memory shared with a server, as native/shared.h lays it out and explains it."""

from ctypes import Structure, c_char, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64

MAP_BYTES = 16 << 20
_MAX_REFUSALS = 8
_IDENTITY_WORDS = 38
OPERAND_BYTES = 32
COMPARISON_BYTES = 3 + 2 * OPERAND_BYTES
MAX_COMPARISONS = 8192


class _Frame(Structure):
    _fields_ = (("offset", c_uint64), ("module", c_char * 504))


class _Crash(Structure):
    _fields_ = (("signal", c_int32), ("frame_count", c_uint32), ("frames", _Frame * 32))


class _Module(Structure):
    _fields_ = (
        ("key", c_uint64),
        ("offset", c_uint32),
        ("size", c_uint32),
        ("header_address", c_uint64),
        ("path", c_char * 488),
    )


class _Determinism(Structure):
    _fields_ = (
        ("fix_randomness", c_uint16),
        ("own_seeds", c_uint16),
        ("fix_clock", c_uint32),
        ("fix_ports", c_uint32),
        ("ports_given", c_uint32),
        ("random_position", c_uint64),
        ("wall_origin_ns", c_int64),
        ("elapsed_ns", c_int64),
        ("real_origin_ns", c_int64),
        ("max_lag_ns", c_int64),
    )


class _Period(Structure):
    _fields_ = (("first_stamp_ns", c_int64), ("elapsed_ns", c_int64))


class _FileTimes(Structure):
    _fields_ = (
        ("first_stamp_ns", c_int64),
        ("period_count", c_uint32),
        ("periods_seen", c_uint32),
        ("trial_waits", c_uint32),
        ("periods", _Period * 1024),
        ("chosen_ns", c_int64 * 4096),
    )


class _Refusals(Structure):
    _fields_ = (
        ("users", c_uint32 * _MAX_REFUSALS),
        ("groups", c_uint32 * _MAX_REFUSALS),
        ("path_hashes", c_uint32 * _MAX_REFUSALS),
        ("paths", c_char * 1023 * _MAX_REFUSALS),
    )


class Comparisons(Structure):
    _fields_ = (
        ("count", c_uint32),
        ("seen", c_uint8 * (1 << 15)),
        ("site_counts", c_uint8 * (1 << 14)),
        ("records", c_uint8 * (COMPARISON_BYTES * MAX_COMPARISONS)),
    )


class Control(Structure):
    """All that follows the map."""

    _fields_ = (
        ("determinism", _Determinism),
        ("resting", c_int32),
        ("logs_comparisons", c_uint32),
        ("crash", _Crash),
        ("refusals", _Refusals),
        ("records_places", c_uint32),
        ("module_lock", c_uint32),
        ("module_count", c_uint32),
        ("map_allocated", c_uint32),
        ("modules", _Module * 1024),
        ("places", c_uint32 * MAP_BYTES),
        ("identity_count", c_uint32),
        ("identities", c_uint64 * _IDENTITY_WORDS * 256),
        ("comparisons", Comparisons),
        ("file_times", _FileTimes),
        ("variables", c_uint8 * (1 << 16)),
        ("last_exit", _Crash),
    )

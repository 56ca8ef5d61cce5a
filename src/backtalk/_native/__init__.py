"""Where the compiled parts are installed, and the libraries that a worker loads."""

import ctypes
import sys
from functools import cache
from pathlib import Path


def installed_file(name: str) -> Path:
    # An editable install has its source in the checkout, and these files in site-packages.
    for root in (str(Path(__file__).parents[2]), *sys.path):
        if (path := Path(root, "backtalk", "_bin", name).absolute()).exists():
            return path
    raise FileNotFoundError(f"backtalk's file {name} is missing; install backtalk again")


@cache
def map_library() -> ctypes.PyDLL:
    library = ctypes.PyDLL(str(installed_file("libbacktalk-map.so")))
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    library.collect_features.argtypes = [pointer, size, pointer]
    library.collect_features.restype = size
    library.has_unseen_feature.argtypes = [ctypes.c_char_p, size, pointer, size]
    for function in (library.put_back_counts, library.add_counts):
        function.argtypes, function.restype = [pointer, ctypes.c_char_p, size], None
    return library


@cache
def client_library() -> ctypes.PyDLL:
    library = ctypes.PyDLL(str(installed_file("libbacktalk-client.so")))
    library.exchange.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t]
    library.exchange.restype = ctypes.c_long
    library.play_batch.argtypes = [ctypes.c_void_p]
    return library

"""What editors and transfers make of a text file that has CRLF line ends."""

import codecs

SAVED_AS = {
    "lf": lambda text: text.replace(b"\r\n", b"\n"),
    "cr": lambda text: text.replace(b"\r\n", b"\r"),
    "cr-cr-lf": lambda text: text.replace(b"\r\n", b"\r\r\n"),
    "mixed": lambda text: text.replace(b"\r\n", b"\n", 1),
    "bom": lambda text: codecs.BOM_UTF8 + text,
    "no-last-line-end": lambda text: text.rstrip(),
    "blank-lines-around": lambda text: b"\r\n" + text + b"\r\n\r\n",
    "dos-end-mark": lambda text: text + b"\x1a",
}

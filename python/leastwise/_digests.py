"""Knows a text again, alone or inside another, without keeping it."""

import hashlib
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

# How many bytes at the start of a text its checksum covers.
START = 24

_NO_LETTER = re.compile(r"(?:\\[nrt]|[\W_])+")


class Digest(NamedTuple):
    """`size` is in bytes. `start` is a checksum, by which a search finds where to hash."""

    sha256: str
    size: int
    start: int


def digest(text: str) -> Digest:
    data = to_bytes(text)
    return Digest(hashlib.sha256(data).hexdigest(), len(data), zlib.crc32(data[:START]))


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def letters(text: str) -> str:
    """What is left of a text after quoting, escaping, wrapping lines or a change of case."""
    return _NO_LETTER.sub("", text).casefold()


class Finder:
    """A search takes one pass for all texts of `START` bytes or more, however many there are."""

    def __init__(self, *wanted: Digest) -> None:
        self._by_width: dict[int, dict[int, dict[int, set[str]]]] = {}
        for each in wanted:
            self.add(each)

    def add(self, wanted: Digest) -> None:
        if wanted.size:
            starts = self._by_width.setdefault(min(wanted.size, START), {})
            starts.setdefault(wanted.start, {}).setdefault(wanted.size, set()).add(wanted.sha256)

    def find(self, data: bytes, among: list[int] | None = None) -> Iterator[tuple[int, int, str]]:
        """The start, end and hash of each match. `among` are the offsets to try, if not all."""
        crc = zlib.crc32
        for width, starts in self._by_width.items():
            offsets = range(len(data) - width + 1) if among is None else among
            for at in [at for at in offsets if crc(data[at : at + width]) in starts]:
                for size, hashes in starts[crc(data[at : at + width])].items():
                    if at + size <= len(data):
                        sha256 = hashlib.sha256(data[at : at + size]).hexdigest()
                        if sha256 in hashes:
                            yield at, at + size, sha256

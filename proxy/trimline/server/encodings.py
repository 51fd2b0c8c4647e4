"""Decompresses request bodies and answers."""

import functools
import sys
import zlib
from collections.abc import Iterator

from trimline.server.errors import ProxyError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ZLIB_ENCODINGS = (b"gzip", b"x-gzip", b"deflate")
READABLE = (*_ZLIB_ENCODINGS, b"zstd")  # An answer is decompressed as it passes, and only if it is not zstd.
_ANY_ZLIB_HEADER = 32 + zlib.MAX_WBITS
_PIECE_BYTES = 2**16
_MAX_MEMBERS = 100  # of one request body. No real client sends many, and each one copies the rest of the body.


class TooLarge(ProxyError):
    def __init__(self, limit: int, when: str = "") -> None:
        super().__init__(413, "request_too_large", f"The request body is over {limit:,} bytes{when} (limits.max_body).")


class Inflater:
    """Decompresses an answer as it arrives. A gzip stream may have many members, even one for each event."""

    def __init__(self, encoding: bytes) -> None:
        self.is_supported = not encoding or encoding in _ZLIB_ENCODINGS
        self._encoding = encoding
        self._member: zlib._Decompress | None = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yield the plain bytes in pieces of bounded size. Raises zlib.error."""
        if not self._encoding:
            yield data
            return
        while data:
            if self._member is None or self._member.eof:
                self._member = _zlib_member(data, self._encoding)
            while piece := self._member.decompress(data, _PIECE_BYTES):
                yield piece
                if self._member.eof:
                    break
                data = self._member.unconsumed_tail
            data = self._member.unused_data


def content_encoding(header: bytes | None) -> bytes:
    """Return a Content-Encoding in lower case, or b"" if the body is not compressed."""
    return header.lower().removeprefix(b"identity") if header else b""


@functools.lru_cache(maxsize=16)
def readable_encodings(accepted: bytes) -> bytes:
    """Return the part of an Accept-Encoding under which we can still read an answer's usage and errors."""
    offers = [offer.strip() for offer in accepted.split(b",")]
    kept = [offer for offer in offers if offer.partition(b";")[0].strip().lower() in _ZLIB_ENCODINGS]
    return b", ".join(kept) or b"identity"


def decompress(data: bytes, encoding: bytes, max_bytes: int) -> bytes:
    """Return a whole body in plain. Raises TooLarge, or a ProxyError if the body is broken."""
    members: list[bytes] = []
    room = max_bytes
    while data and len(members) < _MAX_MEMBERS:
        stream = zstd.ZstdDecompressor() if encoding == b"zstd" else _zlib_member(data, encoding)
        try:
            members.append(stream.decompress(data, room + 1))
        except (zlib.error, zstd.ZstdError):
            break
        room -= len(members[-1])
        if room < 0:
            raise TooLarge(max_bytes, " after decompression")
        if not stream.eof:
            break
        data = stream.unused_data
    if data:
        raise ProxyError(
            400, "invalid_encoding", "The request body is cut short, or is not what Content-Encoding says."
        )
    return b"".join(members)


def _zlib_member(start: bytes, encoding: bytes) -> "zlib._Decompress":
    """Return a decompressor for data that starts with these bytes. Some senders omit deflate's zlib header."""
    is_gzip = encoding != b"deflate" or start[0] == 0x1F
    has_zlib_header = start[0] & 15 == 8 and (len(start) < 2 or int.from_bytes(start[:2]) % 31 == 0)
    return zlib.decompressobj(_ANY_ZLIB_HEADER if is_gzip or has_zlib_header else -zlib.MAX_WBITS)

"""The content encodings that are read here."""

import sys
import zlib
from collections.abc import Iterable, Iterator

from trimline.policy.teams import Refusal

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ZLIB_ENCODINGS = (b"gzip", b"x-gzip", b"deflate")
READABLE = (*_ZLIB_ENCODINGS, b"zstd")  # in a whole body. An answer is read as it passes, and only through zlib
_ANY_ZLIB_HEADER = 32 + zlib.MAX_WBITS
_PIECE_BYTES = 2**16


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


def _zlib_member(start: bytes, encoding: bytes) -> "zlib._Decompress":
    """Return a decompressor for data that starts so. Deflate may lack its header, a multiple of 31."""
    is_zlib = start[0] & 15 == 8 and (len(start) < 2 or int.from_bytes(start[:2]) % 31 == 0)
    has_header = encoding != b"deflate" or start[0] == 0x1F or is_zlib
    return zlib.decompressobj(_ANY_ZLIB_HEADER if has_header else -zlib.MAX_WBITS)


def content_encoding(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Return the body's encoding in lower case, which is empty if the body is not compressed."""
    stated = [value for name, value in headers if name.lower() == b"content-encoding"]
    return stated[-1].lower().removeprefix(b"identity") if stated else b""


def narrowed(accepted: bytes) -> bytes:
    """An Accept-Encoding that leaves the answer's usage and refusals readable."""
    offers = [offer.strip() for offer in accepted.split(b",")]
    kept = [offer for offer in offers if offer.partition(b";")[0].strip().lower() in _ZLIB_ENCODINGS]
    return b", ".join(kept) or b"identity"


def decompress(data: bytes, encoding: bytes, limit: int) -> bytes:
    parts: list[bytes] = []
    room = limit
    # Both formats allow members one after another. No real client sends many, and each one copies the rest.
    while data and len(parts) < 100:
        stream = zstd.ZstdDecompressor() if encoding == b"zstd" else _zlib_member(data, encoding)
        try:
            parts.append(stream.decompress(data, room + 1))
        except (zlib.error, zstd.ZstdError):
            break
        if (room := room - len(parts[-1])) < 0:
            raise too_large(limit, " after decompression")
        if not stream.eof:
            break
        data = stream.unused_data
    if data:
        raise Refusal(400, "invalid_encoding", "The request body is cut short, or is not what Content-Encoding says.")
    return b"".join(parts)


def too_large(limit: int, when: str = "") -> Refusal:
    return Refusal(413, "request_too_large", f"The request body is over {limit:,} bytes{when} (limits.max_body).")

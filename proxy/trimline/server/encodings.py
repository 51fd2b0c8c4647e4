"""The content encodings that are read here."""

import sys
import zlib

from trimline.policy.teams import Refusal

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZLIB_ENCODINGS = (b"gzip", b"x-gzip", b"deflate")
READABLE = (*ZLIB_ENCODINGS, b"zstd")  # in a whole body. An answer is read as it passes, and only through zlib
ANY_ZLIB_HEADER = 32 + zlib.MAX_WBITS


def content_encoding(header: dict[bytes, bytes]) -> bytes:
    """Empty if the body is not compressed."""
    return header.get(b"content-encoding", b"").lower().removeprefix(b"identity")


def narrowed(accepted: bytes) -> bytes:
    """An Accept-Encoding that leaves the answer's usage and refusals readable."""
    offers = [offer.strip() for offer in accepted.split(b",")]
    kept = [offer for offer in offers if offer.partition(b";")[0].strip().lower() in ZLIB_ENCODINGS]
    return b", ".join(kept) or b"identity"


def decompress(data: bytes, encoding: bytes, limit: int) -> bytes:
    parts: list[bytes] = []
    room = limit
    # Some clients send deflate with no header, and a header is a multiple of 31.
    is_raw = (
        encoding == b"deflate"
        and data[:2] != b"\x1f\x8b"
        and ((data[:1] and data[0] & 15 != 8) or int.from_bytes(data[:2]) % 31)
    )
    # Both formats allow members one after another. No real client sends many, and each one copies the rest.
    while data and len(parts) < 100:
        stream = (
            zstd.ZstdDecompressor()
            if encoding == b"zstd"
            else zlib.decompressobj(-zlib.MAX_WBITS if is_raw else ANY_ZLIB_HEADER)
        )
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

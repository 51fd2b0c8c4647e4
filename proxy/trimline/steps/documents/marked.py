"""Text that the client has marked for caching is not selected from: each question would then miss the cache.

Some clients mark the end of every request, and take that mark off again in the next. It says nothing of the document
under it, which must be treated alike with the mark and without.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from trimline.text.documents import Piece, Role
from trimline.wire.body import Item, joined
from trimline.wire.dialects import Dialect

REASON = "marked_for_cache"


def marks_every_end(items: Sequence[Item], dialect: Dialect) -> bool:
    """Whether the client has marked the end of its latest request, or of a result since."""
    for group in reversed(dialect.group(items)):
        raw = joined(group)
        contents = dialect.parse(raw)
        if contents.marks and dialect.ends_marked(raw):
            return True
        if contents.role == "user":
            break
    return False


def sparing(pieces: list[Piece], marked: int) -> list[Piece]:
    """Those of the first `marked` texts stay, as code does."""
    return [replace(piece, role=Role.CODE) if piece.part < marked else piece for piece in pieces]

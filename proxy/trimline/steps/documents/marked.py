"""Text that the client has marked for caching is not selected from: each question would then miss the cache.

A mark covers all that stands before it. But some clients mark the end of every request, and take that mark off again in
the next. It says nothing of the document under it, which must be treated alike with the mark and without.
"""

from msgspec.structs import replace

from trimline.fold.work import Marked
from trimline.text.documents import Piece, Role
from trimline.wire.body import Body, joined
from trimline.wire.dialects import Dialect
from trimline.wire.marking import ends_marked
from trimline.wire.marks import MARK_FIELDS

REASON = "marked_for_cache"


def marked_in(body: Body, dialect: Dialect) -> Marked:
    if not any(field.encode() in body.data for field in MARK_FIELDS):
        return Marked()
    is_latest = True  # no request of the user's has come since
    for index, group in reversed(list(enumerate(dialect.group(body.items)))):
        raw = joined(group)
        contents = dialect.parse(raw)
        if contents.marks and is_latest and ends_marked(raw, dialect):
            return Marked(every_end=True)
        if contents.marks:
            return Marked(before=index)
        is_latest = is_latest and contents.role != "user"
    return Marked()


def sparing(pieces: list[Piece], marked: int) -> list[Piece]:
    """Those of the first `marked` texts stay, as code does."""
    return [replace(piece, role=Role.CODE) if piece.part < marked else piece for piece in pieces]

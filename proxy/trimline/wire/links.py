"""What a message has to do with others, beyond a client's call and its result. Each dialect says so of its items."""

from collections.abc import Iterable

import msgspec


class Links(msgspec.Struct, frozen=True, gc=False):
    # Ids, as of a server's tool, of code that makes calls, or of a request for approval.
    # All that define one or refer to it stay or go together.
    defines: tuple[str, ...] = ()
    refers: tuple[str, ...] = ()
    # Sources. A citation needs all that offer its name: a URL, or a kind of block that is cited by its number.
    offers: tuple[str, ...] = ()
    cites: tuple[str, ...] = ()
    is_numbered: bool = False  # it offers a source that may be cited by its number, which a cut before it would change
    documents: int = 0  # that the user attached


NO_LINKS = Links()


def links_of(
    defines: Iterable[object] = (),
    refers: Iterable[object] = (),
    offers: Iterable[object] = (),
    cites: Iterable[object] = (),
    *,
    is_numbered: bool = False,
    documents: int = 0,
) -> Links:
    """`NO_LINKS` itself if there are none. Only strings count as names."""
    links = Links(_names(defines), _names(refers), _names(offers), _names(cites), is_numbered, documents)
    return NO_LINKS if links == NO_LINKS else links


def _names(values: Iterable[object]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([value for value in values if value and isinstance(value, str)]))

"""Which prefixes of a prompt are likely to be read again. A write costs a quarter more, so only those are marked.

A head, which is the tools and the system prompt, is likely once it has been seen. A request's end is likely when its
history extends one that has been seen, and the next view will extend this one.
"""

from collections.abc import Hashable, Sequence
from itertools import takewhile
from typing import NamedTuple

from trimline.pricing.prompt_cache import chained
from trimline.steps.marks.growth import will_grow
from trimline.steps.marks.prompt import Prompt, tokens_up_to
from trimline.steps.marks.seen import Seen, Sighting, change_in_unread
from trimline.wire.marks import LAST, LOOKBACK, SYSTEM, TOOLS, Place
from trimline.wire.message import SYSTEM_ROLES, Message, answered_requests

_NEARLY = 0.7  # of the shortest cached prefix: Claude counts more tokens than we do, and a mark short of it is free
_MOST_STOPS = 8  # of a head
_LOOKED_BACK = 256  # messages, among which an earlier request's end is looked for
_FAR = LOOKBACK - 4  # blocks, as we count them


class Stop(NamedTuple):
    """A place at which a prefix ends."""

    place: Place
    prefix: int  # its hash
    run: int = 0  # as in a `Sighting`
    view: tuple[int, int] = (0, 0)
    is_cached: bool = False  # an earlier request has marked it, or a prefix that it extends


class Forecast(NamedTuple):
    places: list[Place]  # worth a mark, best first
    found: int  # tokens that earlier marks have left in the cache
    stops: list[Stop]  # to remember
    kind: Hashable = None  # of prefix and of app
    unread: int = 0


NOTHING = Forecast([], 0, [])


def of_the_head(prompt: Prompt, seen: Seen, *, is_free: bool) -> Forecast:
    """The longest part that has been seen. It `is_free` to mark where a later mark has it written anyway."""
    kind, found = _kind("head", prompt), 0
    stops: list[Stop] = []
    if seen.keeps_missing(kind):
        return NOTHING
    for stop in _head(prompt)[-_MOST_STOPS:]:
        if seen.is_being_written(stop.prefix):
            return Forecast([each.place for each in stops if each.is_cached][-1:], found, [], kind)
        if _is_long_enough(stop.place, prompt):
            earlier = seen.sighting(stop.prefix, prompt.premises.pricing.lifetime)
            stops.append(stop._replace(run=earlier.run + 1, is_cached=earlier.is_marked) if earlier else stop)
            if earlier and earlier.is_marked:
                found = tokens_up_to(stop.place, prompt.envelope, prompt.forwarded)

    least_run = 1 if is_free or seen.first_writes_pay(kind) else 2
    places = [stop.place for stop in stops if stop.run >= least_run][-1:]
    run = next((stop.run for stop in reversed(stops) if stop.run), 0)
    unread = change_in_unread(is_first_write=run == 1, reads_a_first_write=run == 2)
    return Forecast(places, found, stops, kind, unread)


def of_the_end(prompt: Prompt, seen: Seen) -> Forecast:
    forwarded, kind = prompt.forwarded, _kind("end", prompt)
    if not (length := end_of(forwarded)):
        return NOTHING
    end, prefixes = Place(length - 1), _prefixes(prompt)
    if seen.keeps_missing(kind) or seen.is_being_written(prefixes[-1]):
        return Forecast([], 0, [], kind)
    sightings = (seen.sighting(each, prompt.premises.pricing.lifetime) for each in prefixes[: -_LOOKED_BACK - 1 : -1])
    earlier = next(filter(None, sightings), None)
    is_likely = bool(earlier) and _is_long_enough(end, prompt) and _will_grow(prompt)

    if not (earlier and earlier.view == _view(forwarded, earlier.view[0])):  # nothing of it can be read
        earlier = Sighting(0, False)
    run = earlier.run + 1 if is_likely else 0
    places = [end] if run > 1 or (run and seen.first_writes_pay(kind)) else []

    found = 0
    if earlier.is_marked:  # a cache looks only near a mark
        earlier_end = Place(earlier.view[0] - 1)
        found = tokens_up_to(earlier_end, prompt.envelope, forwarded)
        if not places or _blocks(forwarded[earlier.view[0] : length]) > _FAR:
            places.append(earlier_end)
    unread = change_in_unread(is_first_write=run == 1, reads_a_first_write=earlier.run == 1)
    stop = Stop(end, prefixes[-1], run, _view(forwarded, length), is_cached=earlier.is_marked)
    return Forecast(places, found, [stop], kind, unread)


def end_of(messages: Sequence[Message]) -> int:
    """The length without what trails the user's or a tool's last message, such as the start of a reply."""
    return next((end for end in range(len(messages), 0, -1) if messages[end - 1].role in ("user", "tool")), 0)


def opening_of(messages: Sequence[Message]) -> list[Message]:
    return list(takewhile(lambda message: message.role in SYSTEM_ROLES, messages))


def _head(prompt: Prompt) -> list[Stop]:
    envelope = prompt.envelope
    contents: list[tuple[Place, Hashable]] = [(Place(TOOLS, LAST), content) for content, _ in envelope.tools.parts]
    contents += [(Place(SYSTEM, part), content) for part, (content, _) in enumerate(envelope.system.parts)]
    contents += [(Place(index), message.digest) for index, message in enumerate(opening_of(prompt.forwarded))]
    prefixes = chained(envelope.model, [content for _, content in contents])[1:]
    return [Stop(place, prefix) for (place, _), prefix in zip(contents, prefixes, strict=True)]


def _prefixes(prompt: Prompt) -> list[int]:
    """Of the history as it came, one for each message up to its end."""
    envelope, received = prompt.envelope, prompt.received
    head = (envelope.model, envelope.tools.parts, envelope.system.parts, envelope.settings)
    return chained(head, [message.digest for message in received[: end_of(received)]])[1:]


def _view(messages: Sequence[Message], length: int) -> tuple[int, int]:
    return length, hash(tuple([message.digest for message in messages[:length]]))


def _kind(of_prefix: str, prompt: Prompt) -> Hashable:
    """A team's apps are told apart by their models and tools."""
    return of_prefix, hash((prompt.envelope.model, prompt.envelope.tools.parts))


def _is_long_enough(place: Place, prompt: Prompt) -> bool:
    return tokens_up_to(place, prompt.envelope, prompt.forwarded) >= _NEARLY * prompt.premises.pricing.minimum


def _will_grow(prompt: Prompt) -> bool:
    return prompt.view is None or will_grow(prompt.view, next(answered_requests(prompt.received), 0))


def _blocks(messages: Sequence[Message]) -> int:
    return sum([max(len(each.results), 1) + len(each.calls) + each.attachments + each.signed for each in messages])

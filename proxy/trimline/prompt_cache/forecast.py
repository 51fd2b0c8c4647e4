"""Predicts which prefixes of a prompt will be read again. A write costs a quarter more, so only those get a breakpoint.

The system prefix, which is the tools and the system prompt, is likely to be read again once it has been seen. A
request's end is likely when its history extends one that has been seen, and the next view will extend this one.
"""

from collections.abc import Hashable, Sequence
from itertools import takewhile
from typing import NamedTuple

from trimline.conversation.decisions import recall_stays
from trimline.conversation.entry import growth
from trimline.formats.breakpoints import LAST, LOOKBACK, SYSTEM, TOOLS, Place
from trimline.formats.message import SYSTEM_ROLES, Message, answered_requests
from trimline.pricing.cache_lookup import chained
from trimline.prompt_cache.prompt import Prompt, tokens_up_to
from trimline.prompt_cache.tracker import PrefixTracker, SentPrefix, change_in_unread
from trimline.transforms.documents.select import SELECT_RULE
from trimline.transforms.recall.insert import RECALL_RULE
from trimline.transforms.view import View

# Claude counts more tokens than we do, and a useless breakpoint is free. So this share of its minimum is enough.
_MIN_LENGTH_SHARE = 0.7
_MAX_STOPS = 8  # in a system prefix
_MAX_LOOKBACK_MESSAGES = 256  # An earlier request's end is looked for among this many messages.
_MAX_NEAR_BLOCKS = LOOKBACK - 4  # by our count


def will_grow(view: View, previous: int) -> bool:
    """Return whether the next view will extend this one, if the next step is like the last.

    `previous` is the length of the request before this one.
    """
    asks_anew = view.history[-1].last_user >= previous
    return not (asks_anew and _depends_on_the_question(view)) and not _will_pass_its_limit(view, previous)


def _depends_on_the_question(view: View) -> bool:
    for index, rules in view.rules.items():
        if SELECT_RULE in rules and view.history[index].original.role in SYSTEM_ROLES:
            return True
        if RECALL_RULE in rules and not recall_stays(view.history, view.inputs):
            return True
    return False


def _will_pass_its_limit(view: View, previous: int) -> bool:
    history, policy, cut = view.history, view.inputs.policy, view.cut
    if not policy.has_fixed_limit:
        return False
    rooms = [limit.size - growth(history, cut.at, len(history), limit.unit) for limit in policy.cut_thresholds]
    if max(rooms) < 0 and not view.point.has_moved(cut):  # `keep_last` holds the cut, as it does in a long turn.
        return False
    steps = [growth(history, previous, len(history), limit.unit) for limit in policy.cut_thresholds]
    return all(step > room for step, room in zip(steps, rooms, strict=True))


class Stop(NamedTuple):
    """A place at which a prefix ends."""

    place: Place
    prefix: int  # its hash
    run: int = 0  # as in a `SentPrefix`
    view: tuple[int, int] = (0, 0)
    is_cached: bool = False  # An earlier request had a breakpoint here, or on a prefix that this extends.


class Forecast(NamedTuple):
    places: list[Place]  # those worth a breakpoint, with the best first
    found: int  # the tokens that earlier breakpoints have left in the cache
    stops: list[Stop]  # what the tracker is to remember
    kind: Hashable = None  # See `_kind`.
    unread: int = 0


NOTHING = Forecast([], 0, [])


def for_system_prefix(prompt: Prompt, tracker: PrefixTracker, *, is_free: bool) -> Forecast:
    """Forecast the longest part of the system prefix that was seen before.

    A breakpoint there `is_free` if a later one has the prefix written anyway.
    """
    kind, found = _kind("head", prompt), 0
    stops: list[Stop] = []
    if tracker.keeps_missing(kind):
        return NOTHING
    for stop in _system_stops(prompt)[-_MAX_STOPS:]:
        if tracker.is_being_written(stop.prefix):
            return Forecast([each.place for each in stops if each.is_cached][-1:], found, [], kind)
        if _is_long_enough(stop.place, prompt):
            earlier = tracker.sent_prefix(stop.prefix, prompt.inputs.pricing.lifetime)
            stops.append(stop._replace(run=earlier.run + 1, is_cached=earlier.is_marked) if earlier else stop)
            if earlier and earlier.is_marked:
                found = tokens_up_to(stop.place, prompt.params, prompt.forwarded)

    min_run = 1 if is_free or tracker.first_writes_pay(kind) else 2
    places = [stop.place for stop in stops if stop.run >= min_run][-1:]
    run = next((stop.run for stop in reversed(stops) if stop.run), 0)
    unread = change_in_unread(is_first_write=run == 1, reads_a_first_write=run == 2)
    return Forecast(places, found, stops, kind, unread)


def for_end(prompt: Prompt, tracker: PrefixTracker) -> Forecast:
    """Forecast the end of the conversation."""
    forwarded, kind = prompt.forwarded, _kind("end", prompt)
    if not (length := end_of(forwarded)):
        return NOTHING
    end, prefixes = Place(length - 1), _prefixes(prompt)
    if tracker.keeps_missing(kind) or tracker.is_being_written(prefixes[-1]):
        return Forecast([], 0, [], kind)
    prefixes_sent = (
        tracker.sent_prefix(each, prompt.inputs.pricing.lifetime)
        for each in prefixes[: -_MAX_LOOKBACK_MESSAGES - 1 : -1]
    )
    earlier = next(filter(None, prefixes_sent), None)
    is_likely = bool(earlier) and _is_long_enough(end, prompt) and _will_grow(prompt)

    if not (earlier and earlier.view == _view(forwarded, earlier.view[0])):  # Nothing of it can be read.
        earlier = SentPrefix(0, False)
    run = earlier.run + 1 if is_likely else 0
    places = [end] if run > 1 or (run and tracker.first_writes_pay(kind)) else []

    found = 0
    if earlier.is_marked:  # The cache looks only near a breakpoint.
        earlier_end = Place(earlier.view[0] - 1)
        found = tokens_up_to(earlier_end, prompt.params, forwarded)
        if not places or _blocks(forwarded[earlier.view[0] : length]) > _MAX_NEAR_BLOCKS:
            places.append(earlier_end)
    unread = change_in_unread(is_first_write=run == 1, reads_a_first_write=earlier.run == 1)
    stop = Stop(end, prefixes[-1], run, _view(forwarded, length), is_cached=earlier.is_marked)
    return Forecast(places, found, [stop], kind, unread)


def end_of(messages: Sequence[Message]) -> int:
    """Return the number of messages up to the user's or a tool's last one. The start of a reply may follow that."""
    return next((end for end in range(len(messages), 0, -1) if messages[end - 1].role in ("user", "tool")), 0)


def system_prefix_of(messages: Sequence[Message]) -> list[Message]:
    return list(takewhile(lambda message: message.role in SYSTEM_ROLES, messages))


def _system_stops(prompt: Prompt) -> list[Stop]:
    params = prompt.params
    contents: list[tuple[Place, Hashable]] = [(Place(TOOLS, LAST), content) for content, _ in params.tools.parts]
    contents += [(Place(SYSTEM, part), content) for part, (content, _) in enumerate(params.system.parts)]
    contents += [(Place(index), message.digest) for index, message in enumerate(system_prefix_of(prompt.forwarded))]
    prefixes = chained(params.model, [content for _, content in contents])[1:]
    return [Stop(place, prefix) for (place, _), prefix in zip(contents, prefixes, strict=True)]


def _prefixes(prompt: Prompt) -> list[int]:
    """Return a hash for each prefix of the history as it came."""
    params, received = prompt.params, prompt.received
    head = (params.model, params.tools.parts, params.system.parts, params.settings)
    return chained(head, [message.digest for message in received[: end_of(received)]])[1:]


def _view(messages: Sequence[Message], length: int) -> tuple[int, int]:
    return length, hash(tuple([message.digest for message in messages[:length]]))


def _kind(of_prefix: str, prompt: Prompt) -> Hashable:
    """Return the key under which outcomes are counted. A team's apps are told apart by their models and tools."""
    return of_prefix, hash((prompt.params.model, prompt.params.tools.parts))


def _is_long_enough(place: Place, prompt: Prompt) -> bool:
    return tokens_up_to(place, prompt.params, prompt.forwarded) >= _MIN_LENGTH_SHARE * prompt.inputs.pricing.minimum


def _will_grow(prompt: Prompt) -> bool:
    return prompt.view is None or will_grow(prompt.view, next(answered_requests(prompt.received), 0))


def _blocks(messages: Sequence[Message]) -> int:
    return sum([max(len(each.results), 1) + len(each.calls) + each.attachments + each.signed for each in messages])

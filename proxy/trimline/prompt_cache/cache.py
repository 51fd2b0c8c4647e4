"""Simulates the provider's prompt cache, from the times at which prefixes were sent. It holds hashes, and no text.

A cache of the kind `marks` keeps a prompt's prefixes at its breakpoints, and one of the kind `prefix` keeps them all.
Either finds the longest kept prefix of a later prompt. A lookup gives each candidate's age and not a verdict, because
another worker may know of a later use, and because a cache may outlive its documented lifetime.
"""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence

import msgspec

from trimline.formats.answers import Usage
from trimline.formats.breakpoints import HOUR, Breakpoint
from trimline.pricing.models import Model
from trimline.pricing.price import Pricing
from trimline.prompt_cache.breakpoints import NO_PLAN, BreakpointPlan
from trimline.prompt_cache.growth import extends_previous
from trimline.prompt_cache.prompt import Inside, Prompt, Stop
from trimline.storage.prefixes import Use, Write

MAX_LINGERING_SECONDS = HOUR  # A cache that needs no breakpoints promises no lifetime, and OpenAI's may last this long.

_MAX_PREFIXES = 500_000
_MAX_NEW_STOPS = 48  # A prompt that is new to a worker is looked for by so many of its first and of its last segments.
_MIN_TURN_SEGMENTS = 2  # A turn adds at least a reply and a message to the previous prompt.
_OPENING_SEGMENTS = 8  # Other prompts may begin with these, so they are renewed although a longer prefix was found.
_RENEWALS_PER_LIFETIME = 10
_MAX_OPENED_SEGMENTS = 2
_EVEN_STOPS = 16  # A long text has between this many evenly spread stops and twice as many.
_LAST_STOPS = 4  # Its end has so many closer stops, and as many at lines.
_MIN_STEP_CHARS = 256
_FRAMING_ERROR_TOKENS = 16


class Candidate(msgspec.Struct, gc=False):
    """A prefix that the cache may hold."""

    prefix: int
    key: int  # under which it is stored, which also depends on whose cache it is
    tokens: int
    age: float  # the seconds from its last use to this request, or infinity if no use is known
    needs_our_breakpoint: bool = False  # The provider finds it only if it heeds a breakpoint that Trimline added.


class Lookup(msgspec.Struct):
    """How one version of a prompt meets the cache."""

    pricing: Pricing
    tokens: int
    reach: int  # the tokens up to the last breakpoint
    candidates: list[Candidate] = []
    previous: int = 0  # the tokens of the conversation's previous prompt, if this extends it and no use of it is known
    writes: dict[int, int] = {}  # the prefixes that it leaves in the cache, with the seconds for which each matters
    fixed_error: int = 0  # The provider's count may differ from ours by so many tokens, however long the messages are.

    def longest(self, max_age: float) -> Candidate | None:
        longest = None
        for each in self.candidates:
            if each.age <= max_age and each.age < math.inf and (longest is None or each.tokens > longest.tokens):
                longest = each
        return longest

    def found(self, max_age: float | None = None) -> int:
        """Return the tokens that the cache finds if it keeps a prefix for so long. The default is its lifetime."""
        longest = self.longest(self.pricing.lifetime if max_age is None else max_age)
        return longest.tokens if longest else 0

    @property
    def relies_on_our_breakpoint(self) -> bool:
        longest = self.longest(self.pricing.lifetime)
        return bool(longest and longest.needs_our_breakpoint)

    def shorten(self, tokens: int, opening: int) -> None:
        """Leave out so many tokens behind the `opening`, as a client must that keeps within the context window."""

        def shortened(size: int) -> int:
            return max(size - tokens, min(size, opening))

        self.tokens, self.reach, self.previous = map(shortened, (self.tokens, self.reach, self.previous))
        for candidate in self.candidates:
            candidate.tokens = shortened(candidate.tokens)

    def usage(self, found: int, scale: float, unseen: int = 0) -> Usage:
        """Return the usage if the cache finds so much. The provider counts `scale` tokens for each of ours."""
        tokens, found, reach = (each and round(scale * each) + unseen for each in (self.tokens, found, self.reach))
        return self.pricing.usage(tokens, self.pricing.in_blocks(found), reach)


def age_of(use: Use | None, time: float | None) -> float:
    """Return how long a prefix had gone unused at this time. Nothing ages where times are unknown."""
    if use is None:
        return math.inf
    if time is None or math.isnan(use.last):
        return 0
    if use.first <= time:
        return max(time - use.last, 0)
    return abs(time - use.before) if use.before else math.inf


class PromptCache:
    """The caches of several accounts. Each is told from the others by its `scope`."""

    def __init__(self, max_prefixes: int = _MAX_PREFIXES) -> None:
        self._max_prefixes = max_prefixes
        self._uses: OrderedDict[int, Use] = OrderedDict()  # The least recently used is first.

    def look_up(
        self,
        prompt: Prompt,
        model: Model,
        plan: BreakpointPlan = NO_PLAN,
        time: float | None = None,
        scope: int = 0,
        *,
        end_is_marked: bool = False,
        looks_inside: bool = True,
    ) -> Lookup:
        """Look up a prompt that is sent with the plan's breakpoints.

        `end_is_marked` says that a gateway adds one. Without `looks_inside`, only breakpoints stop inside a segment.
        """
        lookup = Lookup(model.pricing, prompt.tokens, prompt.tokens)
        if model.pricing.cache == "none" or not model.pricing.may_cache(prompt.tokens):
            return lookup
        if model.limits.has_our_tokenizer:  # It only frames the messages, and writes the tools, in its own way.
            lookup.fixed_error = _FRAMING_ERROR_TOKENS + prompt.params.tools.tokens // 2
        marked: list[Stop] = []
        if model.pricing.cache == "marks":
            marked, last = _breakpoints(prompt, model, plan, end_is_marked)
            lookup.pricing = model.pricing.under(last)
            reach = max([stop.tokens for stop in marked], default=0)
            lookup.reach = prompt.tokens if reach == prompt.sizes[-1] else reach
        pricing = lookup.pricing

        def candidate(prefix: int, tokens: int) -> Candidate:
            return Candidate(prefix, prefix ^ scope, tokens, age_of(self._uses.get(prefix ^ scope), time))

        # Whole segments are tried from the last one back, up to the first that is known to be cached.
        whole, first_new = [], 0
        for position in reversed(range(len(prompt.segments))):
            whole.append(candidate(prompt.prefixes[position], prompt.sizes[position]))
            if whole[-1].age <= pricing.lifetime and whole[-1].tokens <= lookup.reach:
                first_new = position + 1
                break
        if len(whole) > _MIN_TURN_SEGMENTS and extends_previous(prompt) and prompt.earlier_ends[0] >= first_new:
            previous = whole[len(prompt.segments) - 1 - prompt.earlier_ends[0]]
            lookup.previous = previous.tokens if previous.age == math.inf else 0
        del whole[_MAX_NEW_STOPS:-_MAX_NEW_STOPS]

        inner = _inner_stops(prompt, range(first_new, len(prompt.segments)), pricing) if looks_inside else []
        ours = [stop.prefix for stop in marked[: len(plan.breakpoints)]]
        for each in whole + [candidate(stop.prefix, stop.tokens) for stop in (*inner, *marked)]:
            if each.tokens <= lookup.reach and pricing.may_cache(each.tokens):
                each.needs_our_breakpoint = each.prefix in ours
                lookup.candidates.append(each)

        if pricing.cache == "marks":
            found = [whole[-1].prefix] if first_new else []
            lookup.writes = dict.fromkeys([stop.prefix for stop in marked] + found, pricing.lifetime)
            return lookup

        # The new prefixes stand for all of them, and now and then those of the opening.
        kept = [each.prefix for each in whole if pricing.may_cache(each.tokens)]
        opening = range(min(first_new - 1, _OPENING_SEGMENTS))
        is_cacheable = opening and pricing.may_cache(prompt.sizes[opening[-1]])
        if is_cacheable and candidate(prompt.prefixes[opening[-1]], 0).age > pricing.lifetime / _RENEWALS_PER_LIFETIME:
            kept += prompt.prefixes[: len(opening)]
            inner += _inner_stops(prompt, opening, pricing) if looks_inside else []
        lookup.writes = dict.fromkeys([stop.prefix for stop in inner], pricing.lifetime)
        lookup.writes |= dict.fromkeys(kept, max(pricing.lifetime, MAX_LINGERING_SECONDS))
        return lookup

    def keep(
        self, lookup: Lookup, scopes: Sequence[int], sent_at: float | None, answered_at: float | None = None
    ) -> list[Write]:
        """Note in these caches that a prompt was answered, and return that for other workers.

        A request that was sent before the answer began cannot find it.
        """
        keys = {prefix ^ scope: seconds for prefix, seconds in lookup.writes.items() for scope in scopes}
        return self.note_uses(keys, sent_at, answered_at, lookup.pricing.lifetime)

    def note_uses(
        self, keys: Mapping[int, float], sent_at: float | None, answered_at: float | None, lifetime: float
    ) -> list[Write]:
        """Note a use of each key, and return that for other workers. `keys` says for how many seconds each matters."""
        last = math.nan if sent_at is None else sent_at
        first, writes = answered_at or last, []
        for key, seconds in keys.items():
            old = self._uses.pop(key, None)
            if old is None or (abs(last - old.last) > lifetime and age_of(old, sent_at) > lifetime):
                use = Use(first, last, old.last if old else 0)
            else:
                use = Use(min(old.first, first), max(last, old.last), old.before)
            self._uses[key] = use
            writes.append(Write(key, use.first, use.last, lifetime, seconds))
        while len(self._uses) > self._max_prefixes:
            self._uses.popitem(last=False)
        return writes

    def candidate(self, key: int, time: float) -> Candidate:
        """Return a key that was given to `note_uses`, with its age."""
        return Candidate(key, key, 0, age_of(self._uses.get(key), time))


def _breakpoints(
    prompt: Prompt, model: Model, plan: BreakpointPlan, end_is_marked: bool
) -> tuple[list[Stop], Breakpoint]:
    """Return the stops at which the provider writes, ours first, and the breakpoint whose lifetime sets the price."""
    params = prompt.params
    marked = [(prompt.stop_at(place), breakpoint) for place, breakpoint in plan.breakpoints.items()]
    own = {position: each for position, each in prompt.client_breakpoints if each.field == model.breakpoint_field}
    for position, breakpoint in own.items():
        marked += [(stop, plan.longer or breakpoint) for stop in _marked_by_the_client(prompt, position)]

    is_explicit = model.needs_breakpoints or params.explicit_caching or plan.forecast.skips_end
    stops = [stop for stop, _ in marked]
    last_stop, last = max(marked, key=lambda each: each[0].tokens, default=(None, params.breakpoint))
    if end_is_marked or not is_explicit:
        if not (last_stop and last_stop.tokens >= prompt.sizes[prompt.end]):
            last = params.breakpoint
        stops.append(prompt.stop_after(len(prompt.segments) - 1))
    return stops, last


def _marked_by_the_client(prompt: Prompt, position: int) -> list[Stop]:
    if position == len(prompt.segments):
        return [prompt.stop_after(prompt.end if prompt.moved else position - 1)]
    inside = Inside(prompt, position)
    stops = [inside.stop_at(index) for index, part in enumerate(inside.parts) if part.is_marked]
    if len(stops) < len(prompt.segments[position].breakpoints):  # One is on the message itself, or on a call.
        stops.append(prompt.stop_after(position))
    return stops


def _inner_stops(prompt: Prompt, positions: Sequence[int], pricing: Pricing) -> list[Stop]:
    """Return the stops inside the first few long segments: after each part, and for a `prefix` cache within it."""
    long = [each for each in positions if prompt.is_worth_opening(each) and pricing.may_cache(prompt.sizes[each])]
    stops = []
    for position in long[:_MAX_OPENED_SEGMENTS]:
        inside = Inside(prompt, position)
        places: list[tuple[int, int]] = []
        for index, part in enumerate(inside.parts[:_MAX_NEW_STOPS]):
            if pricing.cache == "prefix" and part.is_text and len(places) < _MAX_NEW_STOPS:
                places += [(index, offset) for offset in _offsets_in(part.text)]
            places.append((index, 0))
        stops += [stop for stop in inside.stops(places) if pricing.may_cache(stop.tokens)]
    return stops


def _offsets_in(text: str) -> list[int]:
    """Return round offsets, on which texts of about the same length agree, and the starts of the last lines."""
    length = line_start = len(text)
    step = max(1 << (length // _EVEN_STOPS).bit_length() >> 1, _MIN_STEP_CHARS)
    offsets = {*range(step, length, step), *range(step // 4, length, step // 4)[-_LAST_STOPS:]}
    for _ in range(_LAST_STOPS):
        line_start = text.rfind("\n", 0, max(line_start - 1, 0)) + 1
        offsets.add(line_start)
    return sorted(offsets - {0})

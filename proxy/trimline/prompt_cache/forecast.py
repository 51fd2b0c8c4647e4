"""Chooses the prefixes of a prompt that later requests will probably read from the cache.

There are two sorts. The conversation's end is read by its next request, whichever worker serves that. A fork is read
by other conversations. Either is written only while such writes pay, although a fork is free before a later write.
"""

from collections.abc import Sequence
from itertools import zip_longest

import msgspec

from trimline.formats.breakpoints import CACHE_BREAKPOINT, LAST, LOOKBACK
from trimline.prompt_cache.growth import extends_previous, will_grow
from trimline.prompt_cache.payoff import Bet, Kind, reward_for
from trimline.prompt_cache.prompt import Prompt, Stop
from trimline.prompt_cache.tracker import PrefixTracker, Repeat, Sighting

_MIN_LENGTH_SHARE = 0.9  # of the shortest cached prefix. Our count is rough, and a useless breakpoint is free.
_MAX_NEAR_BLOCKS = LOOKBACK - 4  # by our count
_MAX_FORKS = 2
_SMALL_WRITE_TOKENS = 1024  # Larger writes are grouped by powers of two.
_COUNTING_ERROR_TOKENS = 128
_BREAK_EVEN_SHARE = 0.2  # A write pays if this share of it is read.


class Forecast(msgspec.Struct):
    sighting: Sighting | None = None
    ends: Sequence[Stop] = ()  # the breakpoints that write the conversation's end, or read an earlier one
    forks: Sequence[Stop] = ()  # The most important is first.
    writes_end: bool = False  # by our breakpoint, or by the provider's own
    skips_end: bool = False  # The provider would write the end unasked, and is to be told not to.
    kind_of_end: Kind | None = None
    new_forks: Sequence[int] = ()  # the prefixes of those `forks` that no earlier request has written
    bets: Sequence[Bet] = ()
    is_provisional: bool = False  # Only its breakpoints have been worked out.


def provisional_forecast(prompt: Prompt, tracker: PrefixTracker) -> Forecast | None:
    """Return the previous request's breakpoints for a conversation whose end the provider writes by itself.

    Most of an agent's requests are like that. Their full forecast can then wait until they have been answered.
    """
    forks = tracker.forks_after_previous(prompt)
    if forks is None or prompt.moved or prompt.inputs.longer_breakpoint or not will_grow(prompt):
        return None
    if any(fork.place.offset for fork in forks):  # Whether a text may be split depends on the whole request.
        return None
    return Forecast(forks=forks, writes_end=True, is_provisional=True)


def forecast_for(prompt: Prompt, tracker: PrefixTracker, will_be_read: bool | None) -> Forecast:
    """Forecast a prompt. `will_be_read` is None unless the caller knows whether the end will be read."""
    positions = [position for position, _ in prompt.client_breakpoints]
    before_end = [position for position in positions if position < prompt.end]
    client_marks_end = len(before_end) < len(positions)
    if (client_marks_end and before_end) or not _is_long_enough(prompt.stop_after(prompt.end), prompt):
        return Forecast()

    shared, sighting = _shared_prefixes(prompt, tracker)
    if will_be_read is not None:  # That caller sends several versions of a prompt with the same system prompt.
        head = Repeat(prompt.stop_after(prompt.head_length - 1), is_recent=True, is_cached=True)
        shared = [head, *(fork for fork in shared if fork.stop.tokens > head.stop.tokens)]

    forecast = Forecast(sighting)
    if not client_marks_end:
        end = prompt.prefixes[prompt.end]  # A request that comes again reads the end that it wrote.
        _plan_end(forecast, prompt, tracker, [fork for fork in shared if fork.stop.prefix != end], will_be_read)

    unmarked = range(max(before_end, default=-1) + 1, prompt.end if client_marks_end else prompt.end + 1)
    forks = [fork for fork in shared if fork.stop.position in unmarked and _breakpoint_for(fork.stop, prompt)]
    if not (client_marks_end or forecast.writes_end or forecast.ends):
        forks = _worth_writing(forecast, prompt, tracker, forks)

    # A split comes first, since a request without it would not find the rest of its conversation.
    forks = sorted(forks, key=lambda fork: (not fork.stop.place.offset, -fork.stop.tokens))[:_MAX_FORKS]
    forecast.forks = list(filter(None, [_breakpoint_for(fork.stop, prompt) for fork in forks]))
    forecast.new_forks = [fork.stop.prefix for fork in forks if not fork.is_cached]
    return forecast


def _shared_prefixes(prompt: Prompt, tracker: PrefixTracker) -> tuple[list[Repeat], Sighting]:
    """Return the forks that are long enough to cache, without those that need a split which is not allowed."""
    binding = prompt.params.binding
    may_keep_split = binding != "always" and not prompt.client_breakpoints
    is_bound = binding == "if_signed" and any(message.signed for message in prompt.messages)
    may_split = may_keep_split and not is_bound
    sighting = tracker.look_up(prompt, may_split=may_split)

    shared = []
    for fork in sighting.forks:
        is_allowed = may_split or not fork.stop.place.offset or (may_keep_split and fork.is_cached)
        if is_allowed and _is_long_enough(fork.stop, prompt):
            shared.append(fork)
    return shared, sighting


def _plan_end(
    forecast: Forecast, prompt: Prompt, tracker: PrefixTracker, shared: list[Repeat], will_be_read: bool | None
) -> None:
    """Decide whether to write the conversation's end, and how to find the end of an earlier request."""
    is_implicit = prompt.inputs.breakpoint_field == CACHE_BREAKPOINT  # The provider writes the end unless told not to.
    kind, earlier_kind = _kinds_of_ends(prompt, shared, is_implicit)
    earlier = forecast.sighting and forecast.sighting.earlier_end
    is_proven = bool(earlier and (earlier.is_cached or len(prompt.earlier_ends) > 1))

    # On Claude, a conversation whose end is not written still has its previous end written, one turn late.
    pays = tracker.payoffs.should_write(kind, is_proven=is_proven and is_implicit)
    forecast.kind_of_end = kind if will_grow(prompt) else None
    writes = bool(pays and forecast.kind_of_end) if will_be_read is None else will_be_read
    forecast.skips_end = is_implicit and not writes and not prompt.params.has_cache_options
    forecast.writes_end = writes or (is_implicit and not forecast.skips_end)

    to_read = []
    may_be_cached = tracker.payoffs.should_write(earlier_kind, is_proven=is_proven)
    if may_be_cached and extends_previous(prompt):
        to_read.append(prompt.stop_after(prompt.earlier_ends[0]))
    if earlier and earlier.is_cached and (may_be_cached or writes):
        to_read.append(earlier.stop)

    end = prompt.stop_after(prompt.end)
    if not forecast.writes_end:
        forecast.ends = to_read
    elif not is_implicit:  # Claude looks a little way back from each breakpoint.
        forecast.ends = [end, *(stop for stop in to_read if _blocks_behind(stop, prompt) > _MAX_NEAR_BLOCKS)]
    elif writes and (prompt.moved or prompt.inputs.longer_breakpoint):
        # OpenAI's own breakpoint would stand behind the moved lines, and has the usual lifetime.
        forecast.ends = [end, *to_read]

    if end.tokens >= prompt.inputs.pricing.minimum:
        can_read = forecast.writes_end or forecast.ends
        min_share = _share_that_shows_a_read(prompt, shared) if can_read else 1
        is_expected = bool(earlier and earlier.stop in to_read and _is_surely_cached(earlier, prompt))
        bet = Bet(forecast.kind_of_end, writes, earlier_kind, bool(earlier), is_expected, min_share, not is_implicit)
        if forecast.ends and not forecast.writes_end:  # The previous end is written now, unless it is found.
            bet = bet._replace(kind=earlier_kind, is_written=True, is_strict=False)
        forecast.bets = [bet]


def _kinds_of_ends(prompt: Prompt, shared: list[Repeat], is_implicit: bool) -> tuple[Kind, Kind]:
    """Return the kinds of write at the end of this request, and at the end of the one that it continues or repeats."""
    app = shared[0] if shared else None
    fork = shared[-1].stop.tokens if shared else 0
    ends = [prompt.sizes[position] for position in (prompt.end, *prompt.earlier_ends)]
    kinds = []
    for tokens, earlier in zip_longest(ends[:2], ends[1:]):
        if earlier:
            # It writes its last turn, or everything if the earlier request turns out not to be cached.
            kinds.append(_kind("later request", prompt, app, tokens - max(earlier, fork), tokens - fork))
        else:  # Trimline writes a first request for Claude only once it has seen some being continued.
            first = _kind("first request", prompt, app, tokens - fork)
            kinds.append(first if is_implicit else first._replace(starting_credit=0))
    return kinds[0], kinds[-1]


def _share_that_shows_a_read(prompt: Prompt, shared: list[Repeat]) -> float:
    """Return how much of the prompt the cache must find to have found more than what all conversations share."""
    fork = shared[-1].stop.tokens if shared else 0
    tokens = fork + max(_BREAK_EVEN_SHARE * (prompt.tokens - fork), _COUNTING_ERROR_TOKENS)
    previous = prompt.sizes[prompt.earlier_ends[0]] if prompt.earlier_ends else 0
    if previous > fork:
        tokens = min(tokens, (fork + previous) / 2)
    return tokens / prompt.tokens


def _worth_writing(forecast: Forecast, prompt: Prompt, tracker: PrefixTracker, forks: list[Repeat]) -> list[Repeat]:
    """Return the longest fork that is worth writing, after the shorter ones, which then cost nothing."""
    if not forks:
        return []
    *shorter, fork = forks
    before = shorter[-1].stop.tokens if shorter else 0
    kind = _kind("fork", prompt, shorter[-1] if shorter else None, fork.stop.tokens - before)
    if fork.is_recent:
        writes = tracker.payoffs.should_write(kind, is_proven=fork.is_known or fork.is_cached)
    else:  # Other workers, or requests that come in bursts, may keep it cached.
        writes = tracker.payoffs.has_earned(kind)
    if not fork.is_cached and tracker.is_being_written(fork.stop.prefix):
        writes = False

    if fork.stop.tokens >= prompt.inputs.pricing.minimum:
        halfway = (fork.stop.tokens + before) / 2
        is_seen, is_expected = fork.is_recent and fork.is_known, writes and _is_surely_cached(fork, prompt)
        forecast.bets = [*forecast.bets, Bet(kind, writes, kind, is_seen, is_expected, halfway / prompt.tokens)]
    return forks if writes else _worth_writing(forecast, prompt, tracker, shorter[-_MAX_FORKS:])


def _kind(name: str, prompt: Prompt, app: Repeat | None, *sizes: int) -> Kind:
    """Return the kind of a write of these sizes in tokens. An app is known by a prefix that its requests share."""
    powers = [max(tokens // _SMALL_WRITE_TOKENS, 0).bit_length() for tokens in sizes]
    return Kind(
        name, prompt.model_key, hash((app.stop.prefix if app else 0, *powers)), reward_for(prompt.inputs.pricing)
    )


def _breakpoint_for(stop: Stop, prompt: Prompt) -> Stop | None:
    """Return the stop with the place of its breakpoint, which is at an earlier segment if its own can hold none."""
    if stop.place.part != LAST:
        return stop
    for position in reversed(range(stop.position + 1)):
        if prompt.can_hold_breakpoint(position):
            earlier = prompt.stop_after(position)
            return stop._replace(place=earlier.place) if _is_long_enough(earlier, prompt) else None
    return None


def _is_long_enough(stop: Stop, prompt: Prompt) -> bool:
    """Return whether a prefix may be long enough to be cached. An attachment may be far larger than we count it."""
    pricing = prompt.inputs.pricing
    if stop.tokens * pricing.token_ratio >= _MIN_LENGTH_SHARE * pricing.minimum:
        return True
    return any(segment.attachments for segment in prompt.segments[: stop.position + 1])


def _is_surely_cached(repeat: Repeat, prompt: Prompt) -> bool:
    return repeat.is_cached and _MIN_LENGTH_SHARE * repeat.stop.tokens >= prompt.inputs.pricing.minimum


def _blocks_behind(stop: Stop, prompt: Prompt) -> int:
    messages = prompt.segments[stop.position + 1 : prompt.end + 1]
    return sum([max(len(each.results), 1) + len(each.calls) + each.attachments + each.signed for each in messages])

"""Chooses the prefixes of a prompt that later requests will probably read from the cache.

There are two sorts. The conversation's end is read by its next request, whichever worker serves that. A fork is read
by other conversations. Either is written only while such writes pay, although a fork is free before a later write.
"""

from collections.abc import Sequence
from typing import NamedTuple

from trimline.conversation.decisions import recall_stays
from trimline.conversation.entry import growth
from trimline.formats.breakpoints import CACHE_BREAKPOINT, LAST, LOOKBACK, TOOLS, Place
from trimline.formats.message import SYSTEM_ROLES, Message
from trimline.prompt_cache.payoff import STARTING_CREDIT, Bet, Kind
from trimline.prompt_cache.prompt import Prompt, Stop
from trimline.prompt_cache.tracker import PrefixTracker, Repeat, Sighting
from trimline.transforms.documents.select import SELECT_RULE
from trimline.transforms.recall.insert import RECALL_RULE
from trimline.transforms.view import View

_MIN_LENGTH_SHARE = 0.9  # of the shortest cached prefix. Our count is rough, and a useless breakpoint is free.
_MAX_NEAR_BLOCKS = LOOKBACK - 4  # by our count
_MAX_FORKS = 2
_COUNTING_ERROR_TOKENS = 128
_BREAK_EVEN_SHARE = 0.2  # A write pays if this share of it is read.


class Forecast(NamedTuple):
    ends: Sequence[Place] = ()  # the breakpoints that write the conversation's end, or read an earlier one
    forks: Sequence[Place] = ()  # The longest is first.
    skips_end: bool = False  # The provider would write the end unasked, and is to be told not to.
    sighting: Sighting | None = None
    written: Sequence[Stop] = ()
    first_writes: Sequence[int] = ()  # the forks that no earlier request has written
    kind_of_end: Kind | None = None
    bets: Sequence[Bet] = ()


def forecast_for(prompt: Prompt, tracker: PrefixTracker, will_be_read: bool | None) -> Forecast:
    """Forecast a prompt. `will_be_read` is None unless the caller knows whether the end will be read."""
    positions = [position for position, _ in prompt.client_breakpoints]
    before_end = [position for position in positions if position < prompt.end]
    client_marks_end = len(before_end) < len(positions)
    if (client_marks_end and before_end) or not _is_long_enough(prompt.stop_after(prompt.end), prompt):
        return Forecast()

    may_keep_split = not positions and prompt.params.binding != "always"
    is_bound = prompt.params.binding == "if_signed" and any(message.signed for message in prompt.messages)
    sighting = tracker.look_up(prompt, may_split=may_keep_split and not is_bound)
    candidates = sighting.forks
    if will_be_read is not None:  # That caller sends several versions of a prompt with the same system prompt.
        head = Repeat(prompt.stop_after(prompt.head_length - 1), is_recent=True, is_cached=True)
        candidates = [head, *(fork for fork in candidates if fork.stop.tokens > head.stop.tokens)]
    shared = [fork for fork in candidates if _is_long_enough(fork.stop, prompt)]

    first, last = max(before_end, default=-1) + 1, prompt.end - client_marks_end
    forks = []
    for fork in shared:
        if fork.stop.place.offset and not (may_keep_split and (fork.is_cached or not is_bound)):
            continue
        stop = _markable(fork.stop, prompt)
        if stop and first <= stop.place.holder - TOOLS <= last:
            forks.append((fork, stop.place))

    forecast = Forecast(sighting=sighting)
    if not client_marks_end:
        forecast = _with_end(forecast, prompt, tracker, shared, will_be_read)
    is_free = client_marks_end or bool(forecast.written)
    return _with_forks(forecast, prompt, tracker, forks, is_free=is_free)


def _with_end(
    forecast: Forecast, prompt: Prompt, tracker: PrefixTracker, shared: list[Repeat], will_be_read: bool | None
) -> Forecast:
    """Decide whether to write the conversation's end, and how to find the end of an earlier request."""
    assert forecast.sighting
    is_implicit = prompt.inputs.breakpoint_field == CACHE_BREAKPOINT  # The provider writes the end unless told not to.
    model, app = prompt.model_key, shared[0].stop.prefix if shared else 0
    first = Kind("first request", model, app, STARTING_CREDIT if is_implicit else 0)
    later = Kind("later request", model, app)
    kind = later if prompt.earlier_ends else first
    earlier = forecast.sighting.earlier_end
    if earlier and not (earlier.is_recent and earlier.kind):
        earlier = None

    is_proven = bool(earlier and (earlier.is_cached or len(prompt.earlier_ends) > 1))
    pays = tracker.payoffs.should_write(kind, is_proven=is_proven)
    will_grow = _will_grow(prompt)
    writes = (pays and will_grow) if will_be_read is None else will_be_read
    skips_end = is_implicit and not writes and not prompt.params.has_cache_options
    end = prompt.stop_after(prompt.end)

    to_read = []
    if pays and len(prompt.earlier_ends) > (not is_implicit) and extends_previous(prompt):
        to_read.append(prompt.stop_after(prompt.earlier_ends[0]))
    if earlier and earlier.is_cached and (pays or will_be_read is not None):
        to_read.append(earlier.stop)

    # OpenAI's own breakpoint has the usual lifetime, and would stand behind any moved lines.
    marks_end = writes and (not is_implicit or bool(prompt.moved or prompt.inputs.longer_breakpoint))
    if marks_end and not is_implicit:  # Claude looks a little way back from each breakpoint.
        needed = [stop for stop in to_read if _is_far(stop, prompt)]
    else:
        needed = to_read if marks_end or skips_end or not is_implicit else []
    stops = [end] * marks_end + needed

    bets = []
    if end.tokens >= prompt.inputs.pricing.minimum:
        fork_tokens = shared[-1].stop.tokens if shared else 0
        min_read = fork_tokens + max(_BREAK_EVEN_SHARE * (end.tokens - fork_tokens), _COUNTING_ERROR_TOKENS)
        if prompt.earlier_ends and (previous := prompt.sizes[prompt.earlier_ends[0]]) > fork_tokens:
            min_read = min(min_read, (fork_tokens + previous) / 2)
        if not (stops or (is_implicit and not skips_end)):  # It looks for nothing beyond the forks.
            min_read = prompt.tokens
        is_expected = bool(earlier and earlier.stop in to_read and _is_surely_cached(earlier, prompt))
        earlier_kind = later if len(prompt.earlier_ends) > 1 else first
        bet = Bet(
            kind if will_grow else None, writes, earlier_kind, bool(earlier), is_expected, min_read / prompt.tokens
        )
        bets.append(bet)
    return forecast._replace(
        ends=[stop.place for stop in stops],
        skips_end=skips_end,
        written=[end] if writes or (is_implicit and not skips_end) else needed,
        kind_of_end=kind if will_grow else None,
        bets=bets,
    )


def _with_forks(
    forecast: Forecast, prompt: Prompt, tracker: PrefixTracker, forks: list[tuple[Repeat, Place]], *, is_free: bool
) -> Forecast:
    """Add the longest fork that is worth writing, and the shorter ones, which then cost nothing."""
    bets, count = list(forecast.bets), len(forks)
    while count and not is_free:
        fork = forks[count - 1][0]
        shorter = forks[count - 2][0].stop if count > 1 else None
        kind = Kind("fork", prompt.model_key, shorter.prefix if shorter else 0)
        if fork.is_recent:
            writes = tracker.payoffs.should_write(kind, is_proven=fork.is_known or fork.is_cached)
        else:  # Other workers, or requests that come in bursts, may keep it cached.
            writes = tracker.payoffs.has_earned(kind)
        writes &= fork.is_cached or not tracker.is_being_written(fork.stop.prefix)
        if fork.stop.tokens >= prompt.inputs.pricing.minimum:
            is_seen, is_expected = fork.is_recent and fork.is_known, writes and _is_surely_cached(fork, prompt)
            min_read = ((shorter.tokens if shorter else 0) + fork.stop.tokens) / 2
            bets.append(Bet(kind, writes, kind, is_seen, is_expected, min_read / prompt.tokens))
        if writes:
            break
        count -= 1

    # A split comes first, since a request without it would not find the rest of its conversation.
    chosen = sorted(forks[:count], key=lambda each: (not each[1].offset, -each[0].stop.tokens))[:_MAX_FORKS]
    return forecast._replace(
        forks=[place for _, place in chosen],
        written=[*forecast.written, *(fork.stop._replace(place=place) for fork, place in chosen)],
        first_writes=[fork.stop.prefix for fork, _ in chosen if not fork.is_cached],
        bets=bets,
    )


def _markable(stop: Stop, prompt: Prompt) -> Stop | None:
    """Return the stop itself if it can have a breakpoint, or else the nearest earlier one that can."""
    if stop.place.part != LAST:
        return stop
    for position in reversed(range(stop.place.holder - TOOLS + 1)):
        if prompt.can_hold_breakpoint(position):
            earlier = prompt.stop_after(position)
            return earlier if _is_long_enough(earlier, prompt) else None
    return None


def _is_long_enough(stop: Stop, prompt: Prompt) -> bool:
    """Return whether a prefix may be long enough to be cached. An attachment may be far larger than we count it."""
    pricing = prompt.inputs.pricing
    if stop.tokens * pricing.token_ratio >= _MIN_LENGTH_SHARE * pricing.minimum:
        return True
    return any(segment.attachments for segment in prompt.segments[: stop.place.holder - TOOLS + 1])


def _is_surely_cached(repeat: Repeat, prompt: Prompt) -> bool:
    return repeat.is_cached and _MIN_LENGTH_SHARE * repeat.stop.tokens >= prompt.inputs.pricing.minimum


def _is_far(stop: Stop, prompt: Prompt) -> bool:
    return _blocks(prompt.segments[stop.place.holder - TOOLS + 1 : prompt.end + 1]) > _MAX_NEAR_BLOCKS


def _blocks(messages: Sequence[Message]) -> int:
    return sum([max(len(each.results), 1) + len(each.calls) + each.attachments + each.signed for each in messages])


def extends_previous(prompt: Prompt) -> bool:
    """Return whether the prompt begins with the conversation's previous one, as far as the policy decides that."""
    view = prompt.view
    return bool(prompt.earlier_ends) and not (prompt.has_moved or (view and _depends_on_the_question(view)))


def _will_grow(prompt: Prompt) -> bool:
    """Return whether the next view will extend this one, if the next step is like the last."""
    view = prompt.view
    return not (view and (_depends_on_the_question(view) or _will_pass_its_limit(view)))


def _depends_on_the_question(view: View) -> bool:
    """Return whether the user has just spoken, and the view has text that was chosen for that question alone."""
    if view.history[-1].last_user < _previous_length(view):
        return False
    for index, rules in view.rules.items():
        if SELECT_RULE in rules and view.history[index].original.role in SYSTEM_ROLES:
            return True
        if RECALL_RULE in rules and not recall_stays(view.history, view.inputs):
            return True
    return False


def _will_pass_its_limit(view: View) -> bool:
    history, policy, cut = view.history, view.inputs.policy, view.cut
    if not policy.has_fixed_limit:
        return False
    rooms = [limit.size - growth(history, cut.at, len(history), limit.unit) for limit in policy.cut_thresholds]
    if max(rooms) < 0 and not view.point.has_moved(cut):  # `keep_last` holds the cut, as it does in a long turn.
        return False
    previous = _previous_length(view)
    steps = [growth(history, previous, len(history), limit.unit) for limit in policy.cut_thresholds]
    return all(step > room for step, room in zip(steps, rooms, strict=True))


def _previous_length(view: View) -> int:
    """Return the number of messages that the conversation's previous request had."""
    history = view.history
    for index in range(len(history) - 1, 0, -1):
        if history[index].original.role == "assistant" and history[index - 1].original.role != "assistant":
            return index
    return 0

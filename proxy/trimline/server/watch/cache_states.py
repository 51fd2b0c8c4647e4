"""The states in which a request may have met the provider's cache, by what its history and this worker tell."""

from typing import NamedTuple

from trimline.engine.reuse import Reuse
from trimline.server.watch.sightings import LINGERING, Sighted


class Found(NamedTuple):
    """The tokens that the cache finds in one state."""

    untrimmed: int
    trimmed: int
    unaided: int  # of `trimmed`, if the provider ignores the marks that we add

    def __or__(self, other: "Found") -> "Found":
        return Found(*map(max, self, other))


class States(NamedTuple):
    likely: list[Found]  # the likeliest first
    unlikely: list[Found]
    elsewhere: list[Found]  # if another worker has been sent the same opening
    on_average: list[Found]  # the best guess between the likely ones, if nothing else decides


def states_of(reuse: Reuse, sighted: Sighted, whole: Found, *, marked_later: bool) -> States:
    """`whole` is all of both versions. A request that is `marked_later`, by a gateway, needs no mark of ours."""
    opening = _of_opening(sighted.untrimmed.found, sighted.trimmed.found, reuse, marked_later)
    lingering = _of_opening(sighted.untrimmed.lingering, sighted.trimmed.lingering, reuse, marked_later)
    turn = opening | Found(reuse.untrimmed, reuse.trimmed_as_marked, reuse.unaided)
    document = opening | Found(whole.untrimmed, reuse.shared, 0)
    may_linger = reuse.pricing.cache == "prefix"

    pause = sighted.pause
    if sighted.is_repeated:
        likely = [whole]
    elif pause is None:  # the previous turn, if there was one, may have gone through another worker
        likely = [turn, opening]
    elif sighted.has_new_head:
        likely = [opening]
    elif pause <= reuse.pricing.lifetime:
        likely = [turn]
    elif pause <= sighted.outlived:
        likely = [turn, opening]
    elif may_linger and pause <= LINGERING:
        likely = [opening, turn]
    else:
        likely = [opening]
    if may_linger and opening in likely:
        likely.append(lingering)
    if turn in likely and reuse.has_moved:  # the upstream may pay no heed to the summary's mark
        likely.append(turn._replace(trimmed=turn.unaided))
    unlikely = [opening, lingering, turn, document, whole]
    if pause is not None or sighted.is_repeated:
        return States(likely, unlikely, [], [])
    share = sighted.usually_warm
    average = Found(*(round(share * warm + (1 - share) * cold) for warm, cold in zip(turn, opening, strict=True)))
    return States(likely, unlikely, [document], [average])


def _of_opening(untrimmed: int, trimmed: int, reuse: Reuse, marked_later: bool) -> Found:
    if marked_later:
        untrimmed = max(untrimmed, min(trimmed, reuse.shared))
    return Found(untrimmed, trimmed, trimmed if reuse.pricing.cache == "prefix" else min(untrimmed, trimmed))

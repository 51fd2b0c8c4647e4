"""Finds out why a request missed the prompt cache, and what that cost.

A request shows how much of its prompt the conversation's previous request had. That one may have gone to another
worker, so each request leaves three hashes in the shared table of prefixes: of its last messages, of those with its
tools, and of those with its tools and its system prompt. The first that the next request does not find names the cause.
A request that was not written to the provider's cache leaves a fourth hash.

A request that opens a conversation is compared with the team's recent requests on this worker instead. That comparison
also shows what keeps changing, from which `hints.py` keeps what is needed for a repair.
"""

import math
from collections.abc import Callable, Sequence

import msgspec

from trimline.byte_cache import ByteCache
from trimline.engine.report import Report
from trimline.formats.answers import Usage
from trimline.formats.breakpoints import HOUR, LONGEST
from trimline.formats.message import answered_requests
from trimline.ledger.versions import Versions
from trimline.pricing.tariff import Tariff
from trimline.prompt_cache.cache import Candidate, PromptCache
from trimline.prompt_cache.changes import PrefixChanges, SystemPrefix, is_a_miss, system_prefix_of
from trimline.storage.prefixes import Write
from trimline.telemetry.record import Cost

# The causes. Their names are stored in the ledger.
TOOLS, SYSTEM, PAUSE, CUT = "changed_tools", "changed_system_prompt", "pause", "moved_cut"
NO_BREAKPOINTS, NOT_WRITTEN, OTHER = "no_breakpoints", "not_written", "other"

_DAY = 24 * HOUR
_MAX_HASHES = 30_000
_MAX_REMEMBERED_BYTES = 2**24  # of all teams' recent tools and system prompts
_MAX_COMPARED_BYTES = 2**18  # of one request's


class Clues(msgspec.Struct):
    """The facts about earlier requests that may explain why this one missed the cache. They hold no text."""

    hashes: Sequence[Candidate] = ()  # those that the conversation's previous request may have left
    previous_tokens: int = 0  # the part of the sent prompt that is as old as that request
    changed: str = ""  # TOOLS or SYSTEM, if a recent request differed only there
    alike_tokens: int = 0  # what it has in common with that request

    def unknown(self, versions: Versions, reported: Usage | None) -> list[Candidate]:
        """Return the hashes that other workers must be asked about. There are none if the cache has surely hit."""
        if not self.hashes:
            return []
        sent = versions.sent
        if reported and not is_a_miss(self.previous_tokens, reported.cached * sent.tokens / reported.prompt, sent):
            return []
        return [each for each in self.hashes if each.age > sent.pricing.lifetime]


class Miss(msgspec.Struct, frozen=True):
    cause: str = ""
    tokens: int = 0  # by the provider's count
    pause: float = 0  # in seconds


class MissFinder:
    """What one worker remembers in order to explain misses."""

    def __init__(
        self, publish: Callable[[list[Write]], None], on_change: Callable[[str, str, PrefixChanges], None]
    ) -> None:
        """`on_change` is told the team and the policy whenever more is known of what changes in their prompts."""
        self._publish, self._on_change = publish, on_change
        self._hashes = PromptCache(_MAX_HASHES)
        self._changes = ByteCache(_MAX_REMEMBERED_BYTES)

    def note_answer(self, team: str, report: Report, versions: Versions) -> Clues | None:
        """Remember a request, and return its clues. A prompt that no cache would take has none."""
        sent, sent_at = versions.sent, versions.sent_at
        if not (report.params and sent.pricing.cache != "none" and sent.pricing.may_cache(sent.tokens)):
            return None
        params, messages = report.original if report.original and versions.is_shadow else (report.params, report.before)
        head = [params.tools, params.system, *system_prefix_of(messages)]
        fingerprints = [segment.fingerprint for segment in head]
        start, end = len(head) - 2, next(answered_requests(messages), 0)

        def hashes_up_to(length: int) -> list[int]:
            last = [message.fingerprint for message in messages[max(length - 2, start) : length]]
            key = hash((versions.scope, params.model_hash, *last))
            with_tools = hash((key, fingerprints[0])) if params.tools.raw else key
            return [key, with_tools, hash((key, *fingerprints, 0)), hash((key, 1))]

        clues = Clues()
        if end > start:
            clues.hashes = [self._hashes.candidate(key, sent_at) for key in hashes_up_to(end)]
            clues.previous_tokens = sent.tokens - _new_tokens(report, len(messages) - end, versions.is_shadow)
        # Many first requests have no second. If they need no breakpoints, their prefixes already show a pause.
        if end > start or sent.pricing.cache == "marks":
            *always, if_not_written = hashes_up_to(len(messages))
            is_written = sent.pricing.cache != "marks" or not is_a_miss(sent.tokens, sent.reach, sent)
            own = dict.fromkeys(always if is_written else [*always, if_not_written], HOUR)
            self._publish(self._hashes.note_uses(own, sent_at, sent_at, sent.pricing.lifetime))

        changes: PrefixChanges = self._changes.get((team, report.policy)) or PrefixChanges()
        key = hash((params.model, *fingerprints))
        if not changes.is_recent(key) and sum([len(segment.raw) for segment in head]) <= _MAX_COMPARED_BYTES:
            if nearest := changes.compare_with_recent(key, SystemPrefix.of(params, messages)):
                clues.changed = TOOLS if nearest.difference.is_in_tools else SYSTEM
                clues.alike_tokens = int(nearest.share * sum([segment.tokens for segment in head]))
                self._on_change(team, report.policy, changes)
            self._changes.put((team, report.policy), changes, changes.size)
        return clues

    def note_conversation(self, conversation: int, sent_at: float) -> Candidate:
        """Remember a conversation of a rollout, and return its hash with the time since its previous request."""
        candidate = self._hashes.candidate(conversation, sent_at)
        just_after = sent_at + 0.001  # The request must not find its own use.
        self._publish(self._hashes.note_uses({conversation: _DAY}, sent_at, just_after, _DAY))
        return candidate


def _new_tokens(report: Report, new_messages: int, is_shadow: bool) -> int:
    if is_shadow:
        return sum([message.tokens for message in report.before[-new_messages:]])
    last = [message for _, message in report.after[-new_messages:]] or report.before[-new_messages:]
    return sum([message.tokens for message in last]) + (report.moved.tokens if report.moved else 0)


def miss_of(clues: Clues, versions: Versions, cost: Cost, reported: Usage | None) -> Miss:
    """Return why the cache found less than it could have. Without a reported usage, the simulation says how much."""
    sent = versions.sent
    scale = cost.prompt_tokens / sent.tokens
    is_reported = bool(reported and reported.omits != "cache")
    found = cost.cached_tokens / scale if is_reported else sent.found()

    longest = sent.longest(math.inf)
    expected, pause, changed = (longest.tokens, longest.age, "") if longest else (0, 0, "")
    if clues.hashes and clues.hashes[0].age < math.inf:
        history, with_tools, with_system, _ = clues.hashes
        expected, pause = max(expected, clues.previous_tokens), history.age
        if with_system.age == math.inf:
            changed = TOOLS if with_tools.age == math.inf else SYSTEM
    elif clues.alike_tokens > expected:
        expected, changed = clues.alike_tokens, clues.changed
    if not is_a_miss(expected, found, sent):
        return Miss()

    if changed:
        cause = changed
    elif not (sent.reach or (versions.policy and versions.policy.add_cache_marks)):
        cause = NO_BREAKPOINTS
    elif pause > sent.pricing.lifetime:
        cause = PAUSE
    elif versions.is_rearranged:
        cause = CUT
    elif clues.hashes and clues.hashes[-1].age <= sent.pricing.lifetime:
        cause = NOT_WRITTEN
    elif is_reported:
        cause = OTHER
    else:
        return Miss()
    return Miss(cause, round((expected - found) * scale), pause)


def with_miss(cost: Cost, miss: Miss, versions: Versions, reported: Usage | None) -> Cost:
    """Add what a miss cost, and what the longer cache lifetime would have saved on this request."""
    sent, model = versions.sent, versions.model
    pricing = sent.pricing
    written = reported.written if reported else 0
    if not (miss.cause or written):
        return cost

    longer = pricing.under(LONGEST[model.breakpoint_field])
    usage = Usage(cost.prompt_tokens, 0, 0)
    token_usd = Tariff(model, reported, versions.sent_at).of_prompt(usage, pricing) / usage.prompt
    missed_usd = miss.tokens * token_usd * ((pricing.write if written else 1) - pricing.read)
    saving = 0.0
    if longer != pricing:
        if miss.cause == PAUSE and miss.pause <= longer.lifetime:
            saving, written = missed_usd, max(written - miss.tokens, 0)
        saving -= written * token_usd * (longer.write - pricing.write)
    return cost._replace(missed_usd=missed_usd, longer_lifetime_usd=saving)

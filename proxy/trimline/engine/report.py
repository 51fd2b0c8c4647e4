"""The frozen result of a rewrite. The headers, the ledger, `explain`, `replay` and `trial` all read it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trimline.conversation.decisions import CutInputs
from trimline.conversation.entry import History, totals_before
from trimline.engine.window import Window
from trimline.formats import CHAT, ApiFormat
from trimline.formats.message import Message
from trimline.formats.params import RequestParams
from trimline.pricing.models import model_named
from trimline.prompt_cache.breakpoints import NO_PLAN, BreakpointPlan
from trimline.prompt_cache.prompt import Prompt
from trimline.transforms.documents.select import SELECT_RULE
from trimline.transforms.summary.facts import Facts, Summary, join_summaries
from trimline.transforms.tool_results.rules import lossless_rules
from trimline.transforms.view import PlacedMessage, View

# Reason codes
DEADLINE = "deadline"
DROP_STALE_THINKING = "drop_stale_thinking"
FOR_COMPACTION = "whole_for_compaction"
IS_COMPACTION = "client_compaction"
LEARNT_WINDOW = "learnt_window"
LEFT_WHOLE = "left_whole"
OVER_WINDOW = "over_window"


class Change(NamedTuple):
    """What a rewrite did to one message."""

    source: int | None  # its index in the original history, or None if it was added
    fate: str  # stays, changes, goes or added
    rules: list[str]
    before: Message | None
    after: Message | None

    @property
    def message(self) -> Message:
        message = self.before or self.after
        assert message
        return message


class Original(NamedTuple):
    """A request as it was before the repairs."""

    params: RequestParams
    messages: Sequence[Message]


class RolloutPlace(NamedTuple):
    group: str = ""  # "in" or "out" if the policy is enforced for only a share of conversations
    conversation: int = 0  # the hash that decided it
    stage: int = 0  # the number of the user's messages in that hash


class Report(msgspec.Struct, frozen=True):
    """What a rewrite did. In shadow mode, it describes what enforcing the policy would have sent."""

    policy: str
    outcome: str = "unchanged"  # rewritten, unchanged, shadow, off or fallback
    reasons: list[str] = []
    tokenizer: str = ""
    model: str = ""
    tokens_before: int = 0  # Both counts are 0 if the request could not be read.
    tokens_after: int = 0
    api_format: ApiFormat = CHAT
    params: RequestParams | None = None  # This and `before` are of the repaired request: see `prefix_repairs.py`.
    inputs: CutInputs | None = None
    window: Window | None = None
    before: Sequence[Message] = ()
    after: Sequence[PlacedMessage] = ()  # It is empty if no message changes.
    original: Original | None = None  # None unless a repair has changed the request
    moved: Message | None = None  # the lines that `move_to_end` sends last
    view: View | None = None  # None if the request could not be read, or was too small to change
    plan: BreakpointPlan = NO_PLAN  # the cache breakpoints that were added. In shadow mode, the original got them.
    written: Sequence[bytes] = ()  # See `as_written`.
    headers: dict[bytes, bytes] = {}
    user: str = ""  # who the app says is asking
    rollout_place: RolloutPlace = RolloutPlace()
    warm: bool | None = None  # whether its earlier turns were cached, or None if it is too short for that to matter
    seconds: float = 0.0

    @property
    def rollout(self) -> str:
        return self.rollout_place.group

    @property
    def has_our_breakpoints(self) -> bool:
        return self.plan.changes_request

    @property
    def model_window(self) -> int | None:
        """The model's own context window, whatever the policy says."""
        return model_named(self.model, self.inputs.policy.models).window if self.inputs else None

    @property
    def fits_whole(self) -> bool:
        """True unless the original is known to be too long for the context window."""
        max_tokens = self.window.prompt if self.window else self.model_window
        return max_tokens is None or self.tokens_before <= max_tokens

    @property
    def prompt(self) -> Prompt:
        """The prompt as the policy makes it."""
        assert self.params and self.inputs
        return Prompt(self.api_format, self.params, self.inputs, self.forwarded, self.view, self.moved)

    @property
    def received(self) -> Prompt:
        """The prompt as it came."""
        assert self.params and self.inputs
        params, messages = self.original or (self.params, self.before)
        return Prompt(self.api_format, params, self.inputs, messages)

    @property
    def untrimmed(self) -> Prompt:
        """The prompt with those of the policy's changes that remove no text."""
        assert self.params and self.inputs
        params = self.params
        if self.original:  # Any dropped tools count again.
            params = replace(params, tools=replace(params.tools, tokens=self.original.params.tools.tokens))
        return Prompt(self.api_format, params, self.inputs, self.before, moved=self.moved)

    @property
    def changes_text(self) -> bool:
        """True if the model reads anything other than what came."""
        if self.original or not self.after:
            return bool(self.original)
        return [message.digest for _, message in self.after] != [message.digest for message in self.before]

    @property
    def forwarded(self) -> Sequence[Message]:
        return [message for _, message in self.after] or self.before

    @property
    def as_written(self) -> Sequence[bytes]:
        """The bytes of each forwarded message, with our cache breakpoints."""
        return self.written or [message.raw for message in self.forwarded]

    @property
    def conversation_digest(self) -> str:
        """A hash of the history without its last message, which a client often changes before it tries again."""
        if not (self.view and self.view.history):
            return ""
        history = self.view.history
        has_earlier_reply = totals_before(history, len(history) - 1).steps
        return history[-2 if has_earlier_reply else -1].digest.hex()

    @property
    def removes_text(self) -> bool:
        """True if the model loses more than JSON's white space and repeated keys."""
        if not (self.view and self.after) or self.view.cut.is_whole:
            return False
        view = self.view
        if view.cut.changed_at or any(SELECT_RULE in each for each in view.rules.values()):
            return True
        applied = {name for entry in view.history for name in entry.processed.rules}
        return bool(applied - lossless_rules(view.inputs.policy))

    @property
    def summary(self) -> Summary | None:
        if self.view and self.after and self.view.summaries:
            return join_summaries(self.view.summaries)
        return None

    def facts(self) -> Facts:
        """Return the facts that the summary carries, and those for which it had no room."""
        return self.view.facts() if self.view and self.after else Facts()

    @property
    def cut_rule(self) -> str:
        """The policy's key that is responsible for the cut."""
        if not self.view:
            return ""
        policy = self.view.inputs.policy
        if self.view.cut.cause == "window":
            return "window"
        if policy.summarize_beyond:
            return "summarize_beyond"
        return "drop_beyond" if policy.drop_beyond else "keep_last"

    def changes(self) -> list[Change]:
        """Return what happened to each message, in order."""
        if not (self.view and self.after):
            return [Change(index, "stays", [], message, message) for index, message in enumerate(self.before)]
        forwarded = dict(self.after)
        changes = []
        for index, entry in enumerate(self.view.history):
            if index not in forwarded:
                changes.append(Change(index, "goes", [self.cut_rule], entry.original, None))
                continue
            on_arrival = "" if self.view.cut.is_whole else entry.processed.rule
            rules = list(filter(None, [on_arrival, *self.view.rules.get(index, ())]))
            changes.append(Change(index, "changes" if rules else "stays", rules, entry.original, forwarded[index]))
        if None in forwarded:
            first_removed = [change.fate for change in changes].index("goes")
            changes.insert(first_removed, Change(None, "added", ["summary"], None, forwarded[None]))
        return changes


class Rewritten(NamedTuple):
    body: bytes  # If nothing changed, this is the very object that came in.
    report: Report


def outcome_of(mode: str, *, changed: bool) -> str:
    if mode != "enforce":
        return mode
    return "rewritten" if changed else "unchanged"


def continues_any(history: History, conversations: Collection[str]) -> bool:
    """Return whether the history continues one of these values of `Report.conversation_digest`."""
    return bool(conversations) and any(entry.digest.hex() in conversations for entry in history)


def shown(message: Message) -> str:
    """Return a message's text, calls and attachments for a person to read."""
    calls = [f"{call.name}({call.arguments})" for call in message.calls]
    attachments = ["(attachment)"] * message.attachments
    return "\n".join([*filter(None, message.texts), *calls, *attachments])

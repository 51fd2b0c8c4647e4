"""What a rewrite did. Headers, logs, metrics, `explain` and `replay` all read this one report."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trimline.engine.activity import Activity, activity_of
from trimline.engine.reuse import Reuse, reuse_of
from trimline.engine.window import Window
from trimline.fold.premises import Premises
from trimline.pricing.models import model_named
from trimline.pricing.price import NO_CACHE, Pricing
from trimline.steps.documents.select import RULE as SELECTED
from trimline.steps.marks.choose import Marking
from trimline.steps.marks.prompt import Prompt
from trimline.steps.summary.fact import Facts, Summary, joined
from trimline.steps.view import Placed, View
from trimline.wire.envelope import Envelope
from trimline.wire.message import Message

LEFT_WHOLE, LEARNT_WINDOW = "left_whole", "learnt_window"
DROP_STALE_THINKING = "drop_stale_thinking"
DEADLINE, OVER_WINDOW = "deadline", "over_window"


class Change(NamedTuple):
    source: int | None  # the index in the original; None for an added message
    fate: str  # stays, changes, goes or added
    rules: list[str]
    before: Message | None
    after: Message | None

    @property
    def message(self) -> Message:
        message = self.before or self.after
        assert message
        return message


def outcome_of(mode: str, *, changed: bool) -> str:
    if mode != "enforce":
        return mode
    return "rewritten" if changed else "unchanged"


@dataclass
class Report:
    policy: str
    outcome: str = "unchanged"  # rewritten, unchanged, shadow, off or fallback
    reasons: list[str] = field(default_factory=list)  # why a step was skipped or failed
    tokenizer: str = ""
    model: str = ""
    tokens_before: int = 0  # both are 0 for a request that could not be read
    tokens_after: int = 0  # in shadow mode, what enforcing would have sent
    envelope: Envelope | None = None
    before: Sequence[Message] = ()
    after: Sequence[Placed] = ()  # empty if nothing changes
    view: View | None = None  # None for a request that could not be read, or took the short way
    premises: Premises | None = None
    marking: Marking = field(default_factory=Marking)  # the cache marks that are added to `forwarded`
    marked: Sequence[bytes] = ()  # its messages with those marks, if it was rewritten
    # In shadow mode, for a model that gets our cache marks: the report on the whole history, which is what is sent
    untrimmed: "Report | None" = None
    window: Window | None = None  # that it was made to fit
    headers: dict[bytes, bytes] = field(default_factory=dict)  # values that the forwarded body needs added
    rollout: str = ""  # in or out, where the policy is enforced for only a share of conversations
    warm: bool | None = None  # its earlier turns were remembered. None for one too short to be
    seconds: float = 0.0
    # For whoever must answer a refusal
    conversation: str = ""  # stands for its history but the last message
    is_refused_anyway: bool = False  # that conversation has been, as it came
    has_attachments: bool = False

    @classmethod
    def unread(cls, policy: str, mode: str, reason: str, tokenizer: str, model: str = "") -> "Report":
        """For a request in a form that is not known here, and so is forwarded as it is."""
        return cls(policy, outcome_of(mode, changed=False), [reason], tokenizer, model)

    @functools.cached_property
    def reuse(self) -> Reuse:
        """Only the ledger needs it, so it is worked out once the request has gone."""
        return reuse_of(self.prompt, self.after, self.marking) if self.envelope else Reuse()

    @functools.cached_property
    def activity(self) -> Activity:
        if not self.before:
            return Activity()
        return activity_of(self.before, self.view, is_enforced=self.outcome in ("rewritten", "unchanged"))

    @property
    def sent(self) -> "Report":
        """The report that tells which cache marks really went upstream."""
        return self.untrimmed or self

    @property
    def has_our_marks(self) -> bool:
        """Whether the request that went upstream has cache marks that we added."""
        return self.sent.outcome == "rewritten" and bool(self.sent.marking.marks)

    @property
    def pricing(self) -> Pricing:
        if not self.premises:
            return NO_CACHE
        return self.premises.pricing if self.marking.is_foreseen else self.premises.pricing_unmarked

    @property
    def models_window(self) -> int | None:
        return model_named(self.model, self.premises.policy.models).window if self.premises else None

    @property
    def fits_whole(self) -> bool:
        """As far as any window is known."""
        most = self.window.prompt if self.window else self.models_window
        return most is None or self.tokens_before <= most

    @property
    def prompt(self) -> Prompt:
        assert self.envelope and self.premises
        return Prompt(self.envelope, self.premises, self.before, self.forwarded, self.view)

    @property
    def forwarded(self) -> Sequence[Message]:
        """In shadow mode, what enforcing would have sent."""
        return [message for _, message in self.after] or self.before

    @property
    def as_written(self) -> Sequence[bytes]:
        """The bytes of each forwarded message, with our cache marks."""
        return self.marked or [message.raw for message in self.forwarded]

    @property
    def removes_text(self) -> bool:
        """More than JSON's white space and repeated keys."""
        if not (self.view and self.after):
            return False
        view, totals = self.view, self.view.history[-1].totals
        if view.cut.removed or view.cut.longest_result or totals.selected:
            return True
        if view.premises.policy.strips_results and totals.changed:
            return True
        return any(SELECTED in rules for rules in view.rules.values())

    @property
    def summary(self) -> Summary | None:
        return joined(self.view.summaries) if self.view and self.after and self.view.summaries else None

    def facts(self) -> Facts:
        """Of the summary."""
        return self.view.facts() if self.view and self.after else Facts()

    @property
    def cut_rule(self) -> str:
        if not self.view:
            return ""
        policy = self.view.premises.policy
        if self.view.cut.cause == "window":
            return "window"
        if policy.summarize_beyond:
            return "summarize_beyond"
        return "drop_beyond" if policy.drop_beyond else "keep_last"

    def changes(self) -> list[Change]:
        """Message by message."""
        if not (self.view and self.after):
            return [Change(index, "stays", [], message, message) for index, message in enumerate(self.before)]
        forwarded = dict(self.after)
        changes = []
        for index, entry in enumerate(self.view.history):
            if index not in forwarded:
                changes.append(Change(index, "goes", [self.cut_rule], entry.original, None))
            else:
                rules = [*filter(None, [entry.admitted.rule]), *self.view.rules.get(index, ())]
                changes.append(Change(index, "changes" if rules else "stays", rules, entry.original, forwarded[index]))
        if None in forwarded:
            first_gone = next(position for position, change in enumerate(changes) if change.fate == "goes")
            changes.insert(first_gone, Change(None, "added", ["summary"], None, forwarded[None]))
        return changes

    def forget_messages(self) -> None:
        """So that a long stream does not hold its conversation in memory."""
        self.reuse, self.activity = self.reuse, self.activity  # while the messages are still here
        self.envelope, self.before, self.after, self.view = None, (), (), None
        self.marked = ()
        if self.untrimmed:
            self.untrimmed.forget_messages()


def shown(message: Message) -> str:
    """Its text, calls and attachments, for a person to read."""
    calls = [f"{call.name}({call.arguments})" for call in message.calls]
    return "\n".join([*filter(None, message.texts), *calls, *["(attachment)"] * message.attachments])

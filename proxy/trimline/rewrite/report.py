"""What a rewrite did. Headers, logs, metrics, `explain` and `replay` all read this one report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import NamedTuple

from trimline.steps.summary.compose import Summary
from trimline.wire.message import Message


class Placed(NamedTuple):
    source: int | None  # the index in the original; None for a summary in its own system message
    message: Message


def outcome_of(mode: str, *, changed: bool) -> str:
    if mode != "enforce":
        return mode
    return "rewritten" if changed else "unchanged"


@dataclass(slots=True)
class Report:
    policy: str
    outcome: str = "unchanged"  # rewritten, unchanged, shadow, off or fallback
    reasons: list[str] = field(default_factory=list)  # why a step was skipped or failed
    tokenizer: str = ""
    model: str = ""
    tokens_before: int = 0  # both are 0 for a request that could not be read
    tokens_after: int = 0  # in shadow mode, what enforcing would have sent
    before: Sequence[Message] = ()
    after: Sequence[Placed] = ()  # empty if nothing changes
    rules: dict[int, list[str]] = field(default_factory=dict)  # what changed each kept message
    cut_rule: str = ""  # what removed the others
    summary: Summary | None = None
    seconds: float = 0.0
    afterwards: Callable[[], None] | None = None  # optional work that speeds up a later turn

    def copy(self) -> "Report":
        """Of what was done, without what belongs to one serving of it."""
        return Report(*_DONE(self))

    @classmethod
    def unread(cls, policy: str, mode: str, reason: str, tokenizer: str) -> "Report":
        """For a request in a form that is not known here, and so is forwarded as it is."""
        return cls(policy, outcome_of(mode, changed=False), [reason], tokenizer)

    @property
    def forwarded(self) -> Sequence[Message]:
        """In shadow mode, what enforcing would have sent."""
        return [entry.message for entry in self.after] or self.before

    def forget_messages(self) -> None:
        """So that a long stream does not hold its conversation in memory."""
        self.before, self.after, self.summary = (), (), None


_DONE = attrgetter(*[each.name for each in fields(Report) if each.name not in ("seconds", "afterwards")])

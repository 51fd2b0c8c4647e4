"""The view: the messages that one request forwards. The rendering steps fill it in."""

from collections.abc import Callable
from dataclasses import dataclass, field

from trimline.conversation.conversation import Conversation
from trimline.conversation.decisions import Cut, CutInputs, CutState, RequestPoint
from trimline.conversation.entry import Entry, History
from trimline.formats.message import Block, Message
from trimline.transforms.summary.facts import Facts, Summary

# A forwarded message comes with its index in the history, or with None if Trimline added it.
PlacedMessage = tuple[int | None, Message]


@dataclass(slots=True)
class View:
    conversation: Conversation
    history: History  # Unlike the conversation's, this has the real system prefix in place of its stand-ins.
    inputs: CutInputs
    state: CutState
    skipped: str = ""  # This is the reason code if the history is forwarded as it came.
    model_summary: str = ""
    kept: dict[int, Message] = field(default_factory=dict)  # Messages are keyed by index, in the order forwarded.
    blocks: dict[int, list[Block]] = field(default_factory=dict)  # This text is still to be added to kept messages.
    rules: dict[int, list[str]] = field(default_factory=dict)  # These name what rendering changed in each message.
    restored: set[int] = field(default_factory=set)  # These messages' documents are whole again, as the user asked.
    summaries: tuple[Summary, ...] = ()  # There is one for each section of the cut.
    facts: Callable[[], Facts] = Facts  # This returns what the summaries carry and leave out.
    added_system: Message | None = None
    reasons: list[str] = field(default_factory=list)

    @property
    def cut(self) -> Cut:
        return self.state.cut

    @property
    def point(self) -> RequestPoint:
        return RequestPoint(self.conversation.history, self.inputs, self.conversation.state, self.conversation.links)

    def unrendered(self, model_summary: str) -> "View":
        """Return a copy with only what was decided, so that a render that exceeds its work budget can start again."""
        view = View(self.conversation, self.history, self.inputs, self.state, self.skipped, model_summary)
        view.reasons += self.reasons
        return view

    def state_at(self, point: int) -> CutState:
        """Return what was decided for the request of that many messages: this one, or one that the model answered."""
        return self.state if point == len(self.history) else self.conversation.states[point]

    def removed_linked(self) -> list[Entry]:
        """Return the entries with links or pinned results that the view lacks."""
        return [self.history[index] for index in self.conversation.links.linked if index not in self.kept]

    def add(self, index: int, rule: str, *blocks: Block) -> None:
        """Record that `rule` changed a message, and queue any blocks of text to be added to it."""
        self.blocks.setdefault(index, []).extend(blocks)
        rules = self.rules.setdefault(index, [])
        if rule not in rules:
            rules.append(rule)

    def explain(self, reason: str) -> None:
        """Report a reason code for this request, once."""
        if reason not in self.reasons:
            self.reasons.append(reason)

"""The view: the messages that one request forwards. The steps of RENDER fill it in."""

from collections.abc import Callable
from dataclasses import dataclass, field

from trimline.fold.conversation import Conversation
from trimline.fold.entry import Entry, History
from trimline.fold.premises import Premises
from trimline.fold.standing import Cut, Point, Standing
from trimline.steps.summary.fact import Facts, Summary
from trimline.wire.message import Block, Message

Placed = tuple[int | None, Message]  # with its index in the original; None for a summary in a message of its own


@dataclass(slots=True)
class View:
    conversation: Conversation
    history: History  # the conversation's, with the opening's own messages in place of their stand-ins
    premises: Premises
    standing: Standing
    skipped: str = ""  # why the history goes as it came
    recap: str = ""  # a model's summary of what the cut removes
    kept: dict[int, Message] = field(default_factory=dict)  # by index, in the order forwarded
    blocks: dict[int, list[Block]] = field(default_factory=dict)  # text to be added to kept messages
    rules: dict[int, list[str]] = field(default_factory=dict)  # what the render changed in them
    restored: set[int] = field(default_factory=set)  # messages whose documents are whole again, at the user's request
    summaries: tuple[Summary, ...] = ()  # one for each section of the cut
    facts: Callable[[], Facts] = Facts  # of those
    added_system: Message | None = None
    reasons: list[str] = field(default_factory=list)

    @property
    def cut(self) -> Cut:
        return self.standing.cut

    @property
    def point(self) -> Point:
        return Point(self.conversation.history, self.premises, self.conversation.standing, self.conversation.links)

    def unrendered(self, recap: str) -> "View":
        """A copy with only what was decided, so that a render which runs out of work can start again."""
        view = View(self.conversation, self.history, self.premises, self.standing, self.skipped, recap)
        view.reasons += self.reasons
        return view

    def standing_at(self, point: int) -> Standing:
        """What was decided for the request of that many messages: this one, or one that the model answered."""
        return self.standing if point == len(self.history) else self.conversation.standings[point]

    def removed_linked(self) -> list[Entry]:
        """Return the entries with links or pinned results that the view lacks."""
        return [self.history[index] for index in self.conversation.links.linked if index not in self.kept]

    def add(self, index: int, rule: str, *blocks: Block) -> None:
        self.blocks.setdefault(index, []).extend(blocks)
        if rule not in (rules := self.rules.setdefault(index, [])):
            rules.append(rule)

    def explain(self, reason: str) -> None:
        if reason not in self.reasons:
            self.reasons.append(reason)

"""Recognises the coding agents that compact their own history, and the requests with which they do that.

Such an agent compacts when the usage that the provider reports nears the context window, or when the provider
refuses a prompt as too long.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trimline.formats.message import Message


class Agent(NamedTuple):
    command: str
    user_agent: bytes  # how its User-Agent header begins
    own_header: bytes
    max_history: float  # It compacts at about this many of the provider's tokens, however large the window is.
    overflow_words: bytes = b""  # It may compact only on the provider's error with these words.
    reserves_reply: bool = False  # It compacts only once the prompt leaves no room for its reply limit.


_ALL = (
    Agent("claude", b"claude-cli/", b"x-claude-code-session-id", 367_000, b"prompt is too long"),
    Agent("codex", b"codex", b"x-codex-turn-metadata", 245_000),
    Agent("opencode", b"opencode/", b"x-opencode-session-id", math.inf, b"maximum context length", True),
)
AGENTS = {agent.command: agent for agent in _ALL}

_CODEX_COMPACTS = re.compile(rb'"request_kind"\s*:\s*"compaction"')
_COMPACTION_PROMPTS = (
    "CRITICAL: Respond with TEXT ONLY",  # Claude Code
    "You are performing a CONTEXT CHECKPOINT COMPACTION",  # Codex
    "Here is the conversation so far:\n\n<conversation>",  # OpenCode
)
_PROMPT_OPENINGS = tuple([prompt.partition("\n")[0].encode() for prompt in _COMPACTION_PROMPTS])


def agent_of(headers: Mapping[bytes, bytes]) -> Agent | None:
    """Return the agent that sent a request with these headers, whose names are in lower case."""
    user_agent = headers.get(b"user-agent", b"").lower()
    for agent in _ALL:
        if agent.own_header in headers or user_agent.startswith(agent.user_agent):
            return agent
    return None


def announces_compaction(headers: Mapping[bytes, bytes]) -> bool:
    if headers.get(b"x-claude-code-request-class") == b"compaction":
        return True
    return _CODEX_COMPACTS.search(headers.get(b"x-codex-turn-metadata", b"")) is not None


def asks_for_compaction(messages: Sequence[Message]) -> bool:
    """Return whether a history ends in an agent's request for a summary. A system message may follow that."""
    for message in reversed(messages):
        if message.persists and b'"compaction_trigger"' in message.raw:
            return True
        if message.role not in ("system", "developer"):
            if message.role == "assistant" or not any(opening in message.raw for opening in _PROMPT_OPENINGS):
                return False
            outside_results = message.texts[max([result.end for result in message.results], default=0) :]
            return "".join(outside_results[-1:]).lstrip().startswith(_COMPACTION_PROMPTS)
    return False

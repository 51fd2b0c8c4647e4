"""Tells an answer from the reasoning that a model or a chat app has written into the same text."""

import re

_TAG = r"think|thinking|thought|reasoning"
# A block opens a line or a sentence, unlike a mention of its tag. Code fences are matched so as to pass them over.
_OPENING = re.compile(
    r"^[ \t]*(?P<fence>```)|(?:^|(?<=[.!?。]))[ \t]*"
    rf"(?:<(?P<tag>{_TAG})\b[^<>\n]{{0,200}}>|\[(?P<bracket>{_TAG})\]|(?P<folded><details\b))",
    re.IGNORECASE | re.MULTILINE,
)
# Apps fold reasoning into <details>, and say so in its attributes or in its <summary>.
_FOLDED_REASONING = re.compile(
    r"<details(?:[^>]{0,400}>\s*<summary[^>]{0,200}>(?:(?!</summary>).){0,80}?|[^>]{0,400}?)"
    r"(?:think|thought|reasoning|생각|추론|사고|思考)",
    re.IGNORECASE | re.DOTALL,
)
# Some chat templates write the opening tag themselves, so that the text has only the closing one.
_LONE_CLOSING = re.compile(r"(?<![`'\" ])(?:</think>|\[/THINK\])|(?:</think>|\[/THINK\])(?=\n)")


def without_reasoning(text: str) -> str:
    """Return the text without its blocks of reasoning. A block that opens the text and never closes is all of it."""
    if "<" not in text and "[" not in text:
        return text
    parts = []
    kept_from = position = 0
    while opening := _OPENING.search(text, position):
        position = opening.end()
        closing_tag = _closing_tag(opening)
        if not closing_tag:
            continue
        closing = re.compile(re.escape(closing_tag), re.IGNORECASE).search(text, position)
        if not closing:
            if not (opening["fence"] or text[: opening.start()].strip()):
                return ""
            break
        position = closing.end()
        if not opening["fence"]:
            parts.append(text[kept_from : opening.start()])
            kept_from = position

    if not parts:
        kept_from = _end_of_unopened_block(text)
    if not kept_from:
        return text
    return "".join([*parts, text[kept_from:]]).strip()


def _closing_tag(opening: re.Match[str]) -> str:
    """Return what ends the block, or an empty string for a folded block that is not reasoning."""
    if opening["folded"]:
        return "</details>" if _FOLDED_REASONING.match(opening.string, opening.start("folded")) else ""
    if opening["tag"]:
        return f"</{opening['tag']}>"
    return opening["fence"] or f"[/{opening['bracket']}]"


def _end_of_unopened_block(text: str) -> int:
    """Return the end of a closing tag that has no opening one and is outside any code block, or else 0."""
    closing = _LONE_CLOSING.search(text)
    if not closing:
        return 0
    before = text[: closing.start()]
    if "<think" in before or "[THINK" in before or before.count("```") % 2:
        return 0
    return closing.end()

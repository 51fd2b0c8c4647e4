"""A transcript as the engine reads it, with nothing changed."""

from trimline.engine import Engine
from trimline.engine.report import Report
from trimline.policy.schema import Policy
from trimline.replay.requests import logged_requests, whole_body
from trimline.replay.transcript import BadLine, Transcript
from trimline.wire.body import BadRequest
from trimline.wire.message import SYSTEM_ROLES

EVERYTHING = Policy("send everything", add_cache_marks=False)


def read_whole(engine: Engine, transcript: Transcript, policy: Policy = EVERYTHING) -> Report | BadLine:
    try:
        whole = engine.rewrite(whole_body(transcript), policy, dialect=transcript.dialect).report
    except BadRequest as error:
        return BadLine(transcript.source, str(error))
    if not whole.before:
        is_reference = "provider_state" in whole.reasons
        what = "an item is a reference" if is_reference else "a content or tool call is in a shape"
        return BadLine(transcript.source, f"{what} that the proxy would forward unread")
    return whole


def conversation_of(whole: Report) -> bytes:
    """What the recorded requests of one conversation share. A client's own opening is the same in others."""
    typed = [entry.original for entry in whole.view.history if entry.admitted.by_person] if whole.view else []
    return next((message.digest for message in typed or whole.before if message.role not in SYSTEM_ROLES), b"")


def needs_long_window(transcript: Transcript, whole: Report) -> bool:
    """Claude's is asked for by a header, which no log keeps. A prompt beyond the usual window shows that it was."""
    prompts = [each.usage.prompt for each in logged_requests(transcript, whole.before).values() if each.usage]
    return bool(whole.models_window and max(prompts, default=0) > whole.models_window)

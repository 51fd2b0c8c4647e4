"""Applies a policy to a list of messages, without the server."""

import functools
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from trimline.config.files import ConfigFiles, read_files
from trimline.config.load import parse_config, policy_document, policy_named
from trimline.config.schema import Policy
from trimline.engine import Engine
from trimline.engine.report import Report
from trimline.formats import FORMATS, format_of
from trimline.text.vocabularies import load_tokenizers


@dataclass(frozen=True)
class Trimmed:
    messages: list[Any]  # A message that did not change is the caller's own object.
    tokens_before: int
    tokens_after: int
    outcome: str  # as in X-Trimline-Outcome
    reasons: tuple[str, ...]


def trim(
    messages: Iterable[Any],
    policy: str | Mapping[str, Any] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    model: str = "gpt-4o",
    api: str | None = None,
) -> Trimmed:
    """Return the messages that the proxy would forward. Keep your whole history, and pass all of it each time.

    `policy` is the name of a preset or of a policy in the `config` file, or else a policy's keys as a mapping. `model`
    picks the tokenizer, the prices and the context window. No model is called, so the built-in summary stands in for
    `summary.model`. `api` is chat, responses or messages. By default it is told from the messages, and LangChain's
    objects are read as chat.

    Raises ConfigError for a wrong policy, and TypeError or ValueError for messages that are not JSON.
    """
    return trim_beside({}, messages, policy, config, model, api)


def trim_beside(
    fields: Mapping[str, Any],
    messages: Iterable[Any],
    policy: str | Mapping[str, Any] | None,
    config: str | os.PathLike[str] | None,
    model: str,
    api: str | None = None,
) -> Trimmed:
    """Do the same as `trim`, for a request that has these other `fields`, such as its tools."""
    if isinstance(messages, str | bytes | Mapping):
        raise TypeError(f"messages must be a list of messages, not a {type(messages).__name__}")
    if isinstance(policy, Mapping):
        if config is not None:
            raise TypeError("with config, policy must be the name of a policy")
        resolved = _policy(ConfigFiles(policy_document("inline", policy)), "policy", None)
    else:
        resolved = _policy(read_files(config), str(config), policy)
    given = plain = objects = list(messages)
    rebuild: Callable[[Any, Any], Any] = _as_it_is
    if any(kind.__module__ == "langchain_core.messages.base" for each in given for kind in type(each).__mro__):
        from trimline.langchain_messages import as_chat, from_chat

        plain, objects = as_chat(given)
        rebuild, api = from_chat, "chat"
    history = json.dumps(plain, default=_as_json)
    api_format = format_of({"messages": json.loads(history)}) if api is None else FORMATS.get(api)
    if api_format is None:
        raise ValueError(f"api must be one of {', '.join(FORMATS)}")
    body = api_format.request({**fields, "model": model}, history)
    report = _engine().rewrite(body, resolved, resolved.mode, api_format, is_real_traffic=True).report
    if report.outcome == "rewritten":
        given = _forwarded(objects, report, rebuild)
    return Trimmed(given, report.tokens_before, report.tokens_after, report.outcome, tuple(report.reasons))


def _forwarded(given: list[Any], report: Report, rebuild: Callable[[Any, Any], Any]) -> list[Any]:
    """Return the forwarded messages. One that did not change is the caller's own object."""
    before = report.before
    starts = [0, *accumulate(len(json.loads(b"[%b]" % message.raw)) for message in before)]
    forwarded = []
    for (source, _), raw in zip(report.after, report.as_written, strict=True):
        originals = [] if source is None else given[starts[source] : starts[source + 1]]
        if source is not None and raw is before[source].raw:
            forwarded += originals
        else:
            items = json.loads(b"[%b]" % raw)
            forwarded += map(rebuild, items, originals if len(originals) == len(items) else [None] * len(items))
    return forwarded


def _as_it_is(item: Any, original: Any) -> Any:
    return item


def _as_json(value: Any) -> Any:
    """Convert an object that `json` cannot write.

    Apps append the `openai` client's reply objects to their histories.
    """
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_unset=True)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a message holds a {type(value).__name__}, which has no JSON form")


@functools.lru_cache(maxsize=64)
def _policy(files: ConfigFiles, source: str, name: str | None) -> Policy:
    config = parse_config(files.main, source, files.policies)
    policy = policy_named(config.default_policy if name is None else name, config)
    if policy.repairs_prefix or policy.cache_lifetime:
        keys = "sort_tools, drop_tools, move_to_end and cache_lifetime"
        warnings.warn(f"{keys} need the whole request, so the library does not apply them.", stacklevel=2)
    return replace(policy, sort_tools=False, drop_tools=(), move_to_end=(), cache_lifetime=None)


@functools.cache
def _engine() -> Engine:
    return Engine(load_tokenizers())

"""Which key of a policy would have kept a value in view. Each is tried on the request, so none is a guess."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from trimline.engine.report import Report
from trimline.policy.kinds import OFF, Amount
from trimline.policy.schema import Policy
from trimline.replay.used_values import stands_in
from trimline.trial.lacked import Lack, searchable

_LARGER = 4  # times the summary
_RECALL = Amount(1500, "tokens")


def remedies(lack: Lack, policy: Policy, rewrite: Callable[[Policy], Report]) -> list[str]:
    """`rewrite` gives the request under a policy."""
    tried = _changes(lack, policy, rewrite(policy))
    return [words for words, other in tried if stands_in(lack.value.lower(), searchable(rewrite(other).forwarded))]


def rules_that_applied(report: Report) -> list[str]:
    """For a pair where no value is to blame."""
    changes = [change for change in report.changes() if change.after is None or change.after is not change.before]
    return list(dict.fromkeys([rule for change in changes for rule in change.rules if change.before]))


def _changes(lack: Lack, policy: Policy, report: Report) -> Iterator[tuple[str, Policy]]:
    summary, select = policy.summary, policy.select
    if policy.tool_results:
        yield "tool_results, with a rule that spares this tool", replace(policy, tool_results=())
    if select.keep_documents:
        yield "select.keep_documents: null", replace(policy, select=replace(select, keep_documents=None))
    if policy.kept:
        kept = Amount(len(report.before) - lack.message, "messages")
        limit = " and a limit above that" if policy.beyond and not policy.priced else ""
        yield f"keep_last: {kept}{limit}", replace(policy, keep_last=(kept,))
    if policy.kept and not policy.summarizes:
        beyond = policy.beyond or policy.limits[0]
        instead = " in place of drop_beyond" if policy.drop_beyond else ""
        yield f"summarize_beyond: {beyond}{instead}", replace(policy, summarize_beyond=beyond, drop_beyond=None)
    if report.summary:
        larger = replace(summary, max_tokens=_LARGER * summary.max_tokens)
        yield f"summary.max_tokens: {larger.max_tokens}", replace(policy, summary=larger)
        carrying = replace(summary, carry=(*summary.carry, re.escape(lack.value)))
        yield "summary.carry, with a pattern that matches it", replace(policy, summary=carrying)
    if not select.recall:
        yield f"select.recall: {_RECALL}", replace(policy, select=replace(select, recall=_RECALL))
    if report.cut_rule == "window":
        yield "window, if the model takes more", replace(policy, window=OFF)

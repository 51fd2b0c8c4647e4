"""Warnings about a configuration that is valid but unlikely to do what its author wants, each with its remedy."""

from trimline.policy.load import presets
from trimline.policy.schema import Config, Policy, SummarySettings

_TYPICAL_TOKENS = {
    "tokens": 1,
    "messages": 100,
    "turns": 200,
    "steps": 200,
}  # to compare limits in different units


def policy_warnings(policy: Policy) -> list[str]:
    found = []
    keep = max(policy.keep_last, key=lambda each: each.size * _TYPICAL_TOKENS[each.unit], default=None)
    beyond = None if policy.priced else policy.beyond
    if keep and not policy.beyond:
        remedy = keep._replace(size=keep.size * 4)
        found.append(
            "keep_last alone slides on every request, which defeats prompt caching and can raise the bill. "
            f'Add "summarize_beyond: {remedy}" or "drop_beyond: {remedy}".'
        )
    elif keep and beyond and beyond.size * _TYPICAL_TOKENS[beyond.unit] < 2 * keep.size * _TYPICAL_TOKENS[keep.unit]:
        found.append(
            f"the cut moves on almost every request ({beyond} back to {keep}), which defeats prompt caching. "
            f'Raise the limit to "{keep._replace(size=keep.size * 4)}".'
        )
    recall = policy.select.recall
    if recall and beyond and beyond.size * _TYPICAL_TOKENS[beyond.unit] < 5 * recall.size:
        found.append(
            f"recalled text (up to {recall}) is new on each turn and never served from the prompt cache, so short "
            "conversations can cost more than without it. Compare with trimline replay; lower select.recall if so."
        )
    if recall and not (keep or policy.beyond or policy.select.keep_documents):
        found.append("select.recall has nothing to bring back. Add a cut or select.keep_documents.")
    if policy.select.keep_documents and not recall:
        found.append("later questions cannot reach the chunks that keep_documents left out. Add select.recall.")
    if not policy.summarize_beyond and not policy.extends and policy.summary != SummarySettings():
        found.append("summary has no effect. Add summarize_beyond.")
    if policy.summarize_beyond and policy.summary.placement == "system":
        found.append('some providers refuse or ignore a second system message. "placement: user" works everywhere.')
    if any(rule.tools is None for rule in policy.tool_results[:-1]):
        found.append("a tool_results rule without tools matches every tool and hides the rules after it. Put it last.")
    return found


def config_warnings(config: Config) -> list[str]:
    found = [
        f"policy {name}: {warning}"
        for name, policy in config.policies.items()
        if name not in presets()
        for warning in policy_warnings(policy)
    ]
    found += [
        f"team {name}: its upstream has a credential, which serves only callers with a team key. Add keys."
        for name, team in config.teams.items()
        if config.upstream_of(team).lends_credential and not team.keys
    ]
    if config.upstream.lends_credential and not config.teams:
        found.append("the upstream has a credential, which serves only callers with a team key. Add a team with keys.")
    if config.summary_upstream and config.summary_upstream.lends_credential and not config.teams:
        found.append("summary_upstream has a credential, which serves only callers with a team key. Add a team.")
    if config.teams and not config.admin_key:
        found.append("/metrics is closed, because there are teams. Set admin_key.")
    return found

"""Says what to do about the ledger's figures. Each remedy comes with the YAML that applies it."""

import glob
from dataclasses import replace
from typing import Any, NamedTuple

from trimline.config.edits import Traffic, advice_as_yaml, as_written, as_yaml, traffic_under
from trimline.config.kinds import AUTO
from trimline.config.policies import Settings
from trimline.config.schema import FULL_ROLLOUT, Config, Policy
from trimline.engine.prefix_repairs import LINES_NOT_MOVED
from trimline.ledger import misses, rollout
from trimline.ledger.hints import Hint, Subject
from trimline.ledger.rows import MISSED_USD, MISSES, NO_TEAM, Figures, family, total_of
from trimline.pricing.models import model_named
from trimline.telemetry.record import LIFETIME_IGNORED
from trimline.text.display import counted, dollars, percent

_MIN_SAVING = 0.01  # A smaller share of the bill is not worth a change.
_MAX_NAMED = 3  # teams in one notice
_EXAMPLE_PRICES = {"input": 1.0, "output": 4.0}


class Remedy(NamedTuple):
    """Advice in words, and as YAML if a setting can follow it. The fields are named in the JSON."""

    remedy: str
    yaml: str | None = None


NOT_IN_FORCE = Remedy("The team no longer runs this policy. If the cause remains, it will show under the new one.")
FIXED = Remedy("The policy has been fixed since then, so there is nothing to do.")


class InForce(NamedTuple):
    """A policy, and the requests that get it now."""

    traffic: Traffic
    policy: Policy
    config: Config

    def remedy(self, words: str, wanted: Policy) -> Remedy:
        return Remedy(words, advice_as_yaml(self.traffic.settings(as_written(self.policy, wanted)), self.config))


def in_force(team: str, name: str, config: Config) -> InForce | None:
    traffic = traffic_under(team, name, config)
    return traffic and InForce(traffic, config.policies[traffic.policy], config)


def with_auto(policy: Policy) -> Policy:
    """Return the policy with `auto` in place of a fixed limit for its cut."""
    if not policy.has_fixed_limit:
        return policy
    if policy.summarizes:
        return replace(policy, summarize_beyond=AUTO)
    return replace(policy, drop_beyond=AUTO)


def cache_misses(by_policy: dict[Subject, Figures], hints: dict[Subject, Hint], config: Config) -> list[dict[str, Any]]:
    """Return what each cause of misses cost each team. Those that a setting repairs, or has repaired, are first."""
    found = []
    for (team, policy), figures in by_policy.items():
        current, hint = in_force(team, policy, config), hints.get((team, policy), Hint())
        for cause, requests in family(figures, MISSES).items():
            usd = figures.get(MISSED_USD + cause, 0)
            remedy = _for_a_miss(cause, usd, figures, hint, current) if current else NOT_IN_FORCE
            about = {"team": team or NO_TEAM, "policy": policy, "cause": cause, "requests": int(requests)}
            found.append(about | {"usd": round(usd, 8), "repaired": remedy is FIXED} | remedy._asdict())
    return sorted(found, key=lambda miss: (not (miss["yaml"] or miss["repaired"]), -miss["usd"]))


def _for_a_miss(cause: str, usd: float, figures: Figures, hint: Hint, current: InForce) -> Remedy:
    policy = current.policy
    if policy.mode == "off":
        return current.remedy(
            "Trimline changes nothing in mode off. Shadow mode adds cache breakpoints.", replace(policy, mode="shadow")
        )
    if cause in (misses.TOOLS, misses.SYSTEM):
        return for_a_change(cause, figures, hint, current)
    if cause == misses.NO_BREAKPOINTS:
        words = "Let Trimline add cache breakpoints."
        return FIXED if policy.add_cache_marks else current.remedy(words, replace(policy, add_cache_marks=True))
    if cause == misses.NOT_WRITTEN:
        return Remedy("Trimline pays for a cache write only once such prompts are being reused. No change is needed.")
    if cause == misses.PAUSE:
        saving = figures.get("longer_lifetime_usd", 0)
        if policy.cache_lifetime:
            return Remedy("The policy already asks for the longer cache lifetime.")
        if saving <= _MIN_SAVING * figures.get("prompt_usd", 0):
            return Remedy("A longer cache lifetime is not offered for this model, or would cost more than it saves.")
        words = f"A longer cache lifetime would have saved about {dollars(saving)}, after its higher price."
        return current.remedy(words, replace(policy, cache_lifetime="1h"))
    if cause == misses.CUT:
        trimming = figures.get("saved_usd", 0) - figures.get("saved_by_caching_usd", 0)
        wanted = replace(with_auto(policy), clear_beyond=policy.clear_beyond and AUTO)
        if wanted != policy and trimming < usd:
            return current.remedy("A fixed limit moves the cut whatever that costs. auto waits until it pays.", wanted)
        return Remedy("Each move of the cut costs one miss. The team's saving already allows for that.")
    return Remedy("The provider may have lost the cache, or the app may have changed an earlier message.")


def for_a_change(cause: str, figures: Figures, hint: Hint, current: InForce) -> Remedy:
    """Advise both repairs at once, since the cache stops at the first thing that changes."""
    policy = current.policy
    patterns = [pattern for pattern in hint.patterns if pattern not in policy.move_to_end]
    sorts = hint.tools_change_order and not policy.sort_tools
    sentences = []
    if sorts:
        sentences.append("The tools come in a changing order, so sort them.")
    if patterns:
        others = ", and so do others" * (len(patterns) > 1)
        sentences.append(
            f"Line {hint.line} of the system prompt keeps changing{others}. Send what changes after the last message. "
            "It then counts as the user's text, so check that no pattern matches an instruction."
        )
    unless_enforced = "Repairs apply only to the conversations for which the policy is enforced."
    is_enforced = policy.mode == "enforce" and policy.rollout == FULL_ROLLOUT
    if sorts if cause == misses.TOOLS else patterns:
        wanted = replace(policy, sort_tools=policy.sort_tools or sorts, move_to_end=(*policy.move_to_end, *patterns))
        return current.remedy(" ".join(sentences if is_enforced else [*sentences, unless_enforced]), wanted)

    if cause == misses.SYSTEM and figures.get(f"reason:{LINES_NOT_MOVED}"):
        return Remedy(f"The provider would have kept moved lines ({LINES_NOT_MOVED}). Take the line out in the app.")
    if hint.tools_change_order if cause == misses.TOOLS else hint.patterns:
        return FIXED if is_enforced else Remedy(f"The policy has the repair. {unless_enforced}")
    if cause == misses.TOOLS:
        return Remedy("The app adds, removes or rewords tools. Have it send the same tools on every request.")
    where = f"Line {hint.line} of the system prompt" if hint.line else "The system prompt"
    return Remedy(
        f"{where} changes. Trimline writes a pattern for a short line of one sentence that keeps changing, and shows "
        "it to the admin key. For any other change, have the app put that text into the last message."
    )


def for_a_rollout(verdict: dict[str, Any], current: InForce | None) -> Remedy:
    if not current or current.policy.mode != "enforce" or current.policy.rollout != verdict["share"]:
        return Remedy("This rollout has ended.")
    policy = current.policy
    if verdict["verdict"] == rollout.WORSE:
        words = "The model does more work under the policy. Stop enforcing it, and find the cause with trimline trial."
        return current.remedy(words, replace(policy, mode="shadow"))
    if verdict["verdict"] == rollout.NO_HARM and verdict["saved_usd"] < 0:
        return Remedy("But so far the policy has cost more than it has saved, so do not raise its share yet.")
    if verdict["verdict"] == rollout.NO_HARM:
        words = "These figures cannot judge the answers themselves. If nobody has complained, enforce it for everyone."
        return current.remedy(words, replace(policy, rollout=FULL_ROLLOUT))
    if not all(verdict["conversations"]):
        return Remedy(
            "One group has no conversation yet. If all your conversations open with the same two user messages, "
            "they stay in one group until the app sends the user field."
        )
    if not verdict["changed"][0]:
        return Remedy("The policy has not yet changed the text of any request. Wait for longer conversations.")
    return Remedy("Any difference may be chance. Wait for more conversations.")


def notices(by_policy: dict[Subject, Figures], by_model: dict[str, Figures], config: Config) -> list[dict[str, Any]]:
    """Return what makes the figures less sure, and what a setting fails to do."""
    total = total_of(by_policy.values())
    found: list[tuple[str, Remedy]] = []

    def add(title: str, figure: str, words: str, settings: Settings | None = None, detail: str = "") -> None:
        if count := int(total.get(figure, 0)):
            requests = counted(int(total.get("requests", 0)), "request")
            found.append(
                (f"{title}: {count:,} of {requests}{detail}.", Remedy(words, as_yaml(settings) if settings else None))
            )

    teams = list(dict.fromkeys([team for (team, _), figures in by_policy.items() if figures.get("estimated")]))
    silent = _asking_for_usage(teams, config)
    cause = "Trimline asks for usage, so they were cut short, ran in mode off, or came from a server that reports none."
    add(
        "Estimated",
        "estimated",
        f"Answers to {_some(teams)} reported no usage, so the real bill may be far from this. "
        + ("Chat streams report usage only when they are asked to." if silent else cause),
        silent,
        f" and {percent(total.get('estimated_usd', 0) / total['prompt_usd'])} of the cost"
        if total.get("prompt_usd")
        else "",
    )
    add(
        "Less sure",
        "unshared",
        "The store was failing, so each worker priced them without knowing what the others had sent.",
    )

    known = tuple(config.models.values())
    models = {name: model_named(name, known) for name, figures in by_model.items() if figures.get("guessed")}
    guessed = {glob.escape(name): {"same_as": model.like} for name, model in models.items() if model.like}
    words = "The price table lacks their model or their service tier."
    if guessed:
        words += " Confirm each guess below, or name the right model."
    add("Guessed prices", "guessed", words, {"models": guessed} if guessed else None)
    names = [name for name, figures in by_model.items() if name and figures.get("unpriced")]
    unpriced = {glob.escape(name): dict(_EXAMPLE_PRICES) for name in names if not model_named(name, known).rates}
    words = "They are not counted in dollars."
    if unpriced:
        words += " Put your own prices for a million tokens in place of the examples below."
    add("No known price", "unpriced", words, {"models": unpriced} if unpriced else None)

    for (team, policy), figures in by_policy.items():
        if ignored := int(figures.get(f"reason:{LIFETIME_IGNORED}", 0)):
            current = in_force(team, policy, config)
            remedy = FIXED
            if current and current.policy.cache_lifetime:
                words = "Check whether your gateway passes ttl on, or stop asking for the longer lifetime."
                remedy = current.remedy(words, replace(current.policy, cache_lifetime=None))
            found.append(
                (f"The upstream ignored cache_lifetime on {counted(ignored, 'request')} of {team or NO_TEAM}.", remedy)
            )
    return [{"title": title} | remedy._asdict() for title, remedy in found]


def _asking_for_usage(teams: list[str], config: Config) -> Settings | None:
    """Return the settings that turn `ask_usage` on for these teams, or None if it is on."""
    settings: Settings = {}
    for name in teams:
        team = config.teams.get(name)
        if not config.upstream_of(team).ask_usage:
            owner = settings.setdefault("teams", {}).setdefault(name, {}) if team and team.upstream else settings
            owner["upstream"] = {"ask_usage": True}
    return settings or None


def _some(teams: list[str]) -> str:
    names = ", ".join([team or NO_TEAM for team in teams[:_MAX_NAMED]])
    return f"{names} and others" if len(teams) > _MAX_NAMED else names

"""Every key of the YAML file. The reader, the JSON Schema and `trimline check` all work from these classes.

A field that is declared with `setting` is a key. The properties are what the rest of the code derives from the keys.
"""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

from trimline.config import kinds
from trimline.config.kinds import AUTO, OFF, Amount, AnyJson, Group, ListOf, MapOf, NameOr, setting
from trimline.formats.addresses import CREDENTIAL_HEADERS

MODES = ("off", "shadow", "enforce")  # The mode that changes the least is first.
FULL_ROLLOUT = 100  # percent
_LENGTHS = ("4 messages", "2 turns", "6 steps", "3000 tokens")
_KEEP = ListOf(kinds.capped(kinds.amount(*_LENGTHS, bare="messages")), bare=True)
_LIMIT = kinds.amount(*_LENGTHS, bare="messages", words=(AUTO,))
_BEYOND = kinds.with_floor(_LIMIT)
_KEPT_UNDER_AUTO = (Amount(6, "steps"), Amount(2000, "tokens"))
_ONE_MESSAGE = Amount(1, "messages")
_WINDOW = kinds.amount("16000 tokens", bare="tokens", words=(AUTO, OFF))


def model_matches(model: str, pattern: str) -> bool:
    """Return whether a model's name matches a pattern with * and ?, in any letter case."""
    return fnmatchcase(model.lower(), pattern.lower())


@dataclass(frozen=True)
class SummarySettings:
    max_tokens: int = setting(kinds.tokens(20), "The most tokens that the summary may take.", 600)
    placement: str = setting(kinds.choice("user", "system"), "The message that holds the summary.", "user")
    carry: tuple[str, ...] = setting(
        ListOf(kinds.PATTERN), "Regular expressions whose matches the summary keeps first.", ()
    )
    model: str | None = setting(kinds.TEXT, "The model that writes summaries. The default is no model.")
    instructions: str | None = setting(kinds.TEXT, "Text to add to the summarizing model's prompt.")
    window: int = setting(kinds.tokens(1000), "The most tokens of one summary call, reply included.", 16_000)
    timeout: float = setting(kinds.DURATION, "How long a request waits for the model's summary.", 20.0)
    params: dict[str, Any] = setting(MapOf(AnyJson()), "Further fields of the summary call, such as temperature.")


@dataclass(frozen=True)
class ToolRule:
    tools: tuple[str, ...] | None = setting(ListOf(kinds.TEXT), "Tool names, with * and ?. The default is all.")
    keep: tuple[str, ...] | None = setting(ListOf(kinds.TEXT), "The JSON fields to keep. The others are stripped.")
    drop: tuple[str, ...] = setting(ListOf(kinds.TEXT), "The JSON fields to strip.", ())
    keep_numbers: bool | None = setting(kinds.FLAG, "Unless this is false, numbers, units and ids are never stripped.")
    compact: bool = setting(kinds.FLAG, "Minify JSON, and write uniform lists as columns and rows.", False)
    max_tokens: int | None = setting(kinds.tokens(40), "Shorten a result that is larger than this.")
    pin: bool = setting(kinds.FLAG, "Never clear, summarize or drop these results while they fit the window.", False)

    @property
    def spares_numbers(self) -> bool:
        return self.keep_numbers is not False

    @property
    def strips_fields(self) -> bool:
        return self.keep is not None or bool(self.drop)

    @property
    def may_remove_text(self) -> bool:
        return bool(self.strips_fields or self.max_tokens)


@dataclass(frozen=True)
class Selection:
    recall: Amount | None = setting(
        kinds.amount("1500 tokens", bare="tokens"), "How much old text to bring back for the latest question."
    )
    recall_stays: bool | None = setting(
        kinds.FLAG, "Keep recalled text until the cut moves. This is the default under auto."
    )
    keep_documents: Amount | None = setting(
        kinds.amount("15%", "2000 tokens", bare=None), "How much of long documents to keep."
    )
    documents_in: tuple[str, ...] | None = setting(
        ListOf(kinds.choice("user", "tool", "system")),
        "The messages in which documents are selected. The default is user.",
    )

    def applies_to(self, place: str) -> bool:
        places = ("user",) if self.documents_in is None else self.documents_in
        return self.keep_documents is not None and place in places


class CachePrices(NamedTuple):
    """The cache prices that a replay is told to assume in place of a model's own."""

    read: float | None = None  # as shares of an ordinary prompt token's price
    write: float | None = None
    minimum: int | None = None  # tokens
    lifetime: int | None = None  # seconds


@dataclass(frozen=True)
class ModelSettings:
    name: str = ""  # It may contain * and ?.
    assumed: CachePrices = CachePrices()
    same_as: str | None = setting(kinds.TEXT, "A known model whose prices, window and kind of cache this name has.")
    window: int | None = setting(kinds.tokens(256), "The context window, for prompt and reply together.")
    input: float | None = setting(kinds.PRICE, "Dollars for a million ordinary prompt tokens.")
    cache_read: float | None = setting(kinds.PRICE, "Dollars for a million tokens read from the prompt cache.")
    cache_write: float | None = setting(kinds.PRICE, "Dollars for a million tokens written to it.")
    output: float | None = setting(kinds.PRICE, "Dollars for a million tokens of reply, to price summary calls.")
    cache: str | None = setting(
        kinds.choice("prefix", "marks", "none"), "The kind of prompt cache. marks means that it needs breakpoints."
    )


Models = tuple[ModelSettings, ...]


@dataclass(frozen=True)
class Policy:
    name: str = ""
    models: Models = ()  # the file's `models`, which shape a rewrite just as the policy's own keys do
    # These are the keys that its author wrote, each with those that stand under it.
    own_keys: dict[str, list[str]] = field(default_factory=dict, repr=False, compare=False)
    extends: str | None = setting(kinds.TEXT, "A preset or another policy to start from.")
    mode: str = setting(kinds.choice(*MODES), "In shadow mode, nothing is trimmed.", "enforce")
    rollout: float = setting(kinds.SHARE, "The share of conversations to trim. The others run in shadow mode.", 100.0)
    pin_system: bool = setting(kinds.FLAG, "Never cut system and developer messages.", True)
    keep_last: tuple[Amount, ...] = setting(
        _KEEP, "How much recent history stays untouched. If you give several lengths, all of them are kept.", ()
    )
    clear_beyond: Amount | None = setting(
        _LIMIT,
        "When the history is longer than this, shorten large tool results before keep_last. auto does so when it pays.",
    )
    summarize_beyond: Amount | None = setting(
        _BEYOND, "When the history is longer than this, summarize all but keep_last. auto does so when it pays."
    )
    drop_beyond: Amount | None = setting(
        _BEYOND, "When the history is longer than this, drop all but keep_last. auto does so when it pays."
    )
    window: Amount = setting(
        _WINDOW, "The context window that prompt and reply must fit. auto is the model's own.", OFF
    )
    summary: SummarySettings = setting(Group(SummarySettings), "How summaries are written.", SummarySettings())
    tool_results: tuple[ToolRule, ...] = setting(
        ListOf(Group(ToolRule)), "Rules for tool results. The first that matches the tool's name wins.", ()
    )
    add_cache_marks: bool = setting(kinds.FLAG, "Add cache breakpoints where the model needs them.", True)
    select: Selection = setting(Group(Selection), "Selection by search.", Selection())
    sort_tools: bool = setting(kinds.FLAG, "Send the tools in the order of their names.", False)
    drop_tools: tuple[str, ...] = setting(ListOf(kinds.TEXT), "The names of tools to remove, with * and ?.", ())
    move_to_end: tuple[str, ...] = setting(
        ListOf(kinds.PATTERN), "Regular expressions for lines of the system prompt to send after the last message.", ()
    )
    cache_lifetime: str | None = setting(
        kinds.LIFETIME, "How long the prompt cache is to last. The default is the provider's shortest lifetime."
    )

    @cached_property
    def digest(self) -> bytes:
        """A hash of these settings, for the keys of caches and for the `policy_version` of recordings."""
        return hashlib.sha256(ascii(self).encode()).digest()

    @property
    def is_inline(self) -> bool:
        """True if the policy is written where it is used. Only the names generated for those contain a slash."""
        return "/" in self.name

    @cached_property
    def repairs_prefix(self) -> bool:
        """True if the policy edits the tools or the system prompt."""
        return bool(self.sort_tools or self.drop_tools or self.move_to_end)

    @property
    def beyond(self) -> Amount | None:
        return self.summarize_beyond or self.drop_beyond

    @property
    def is_partly_enforced(self) -> bool:
        """True during a rollout, in which some conversations get the policy and the others run in shadow mode."""
        return self.mode == "enforce" and self.rollout < FULL_ROLLOUT

    @cached_property
    def cuts_by_price(self) -> bool:
        """True if the cut moves only when that pays, which a policy asks for with `auto`."""
        return self.beyond is not None and self.beyond.is_auto

    @cached_property
    def keeps_the_bound(self) -> bool:
        """True if the cut or the clearing boundary moves by price, and so within the 10% bound."""
        return self.cuts_by_price or self.clear_beyond == AUTO

    @cached_property
    def is_sliding_window(self) -> bool:
        """True if `keep_last` stands alone, so that everything before it goes on every request."""
        return bool(self.keep_last) and not (self.beyond or self.clear_beyond)

    @cached_property
    def has_fixed_limit(self) -> bool:
        """True if the cut moves at a length that the policy states, whatever that costs."""
        return self.is_sliding_window or bool(self.beyond and not self.cuts_by_price)

    @cached_property
    def summarizes(self) -> bool:
        """True if a cut gets a summary. That includes a policy under which only the window can force a cut."""
        return bool(self.summarize_beyond) or (self.window != OFF and not (self.drop_beyond or self.is_sliding_window))

    @cached_property
    def may_shorten_results(self) -> bool:
        return any(rule.may_remove_text for rule in self.tool_results)

    @property
    def may_remove_text(self) -> bool:
        return bool(self.keep_lengths or self.window != OFF or self.select.keep_documents or self.may_shorten_results)

    @cached_property
    def recall_stays(self) -> bool:
        return self.cuts_by_price if self.select.recall_stays is None else self.select.recall_stays

    @cached_property
    def summary_appends(self) -> bool:
        """True if each move adds a section to the summary. Otherwise each move writes the whole summary again."""
        return not self.summary.model and self.summary.placement != "system"

    @cached_property
    def always_kept(self) -> tuple[Amount, ...]:
        """Those `keep_lengths` that have no cap in tokens."""
        if not self.keep_lengths:
            return ()
        return tuple(each for each in self.keep_lengths if not each.max_tokens) or (_ONE_MESSAGE,)

    @cached_property
    def cut_thresholds(self) -> tuple[Amount, ...]:
        """The lengths that the view must all exceed before a fixed limit moves the cut."""
        return (self.beyond,) if self.beyond else self.always_kept

    @cached_property
    def keep_lengths(self) -> tuple[Amount, ...]:
        """The lengths that a cut keeps: `keep_last`, or its default."""
        limits = list(filter(None, (self.clear_beyond, self.beyond)))
        if self.keep_last or not limits:
            return self.keep_last
        halves = [each._replace(size=max(each.size // 2, 1)) for each in limits if not each.is_auto]
        return tuple(halves[:1]) or _KEPT_UNDER_AUTO


POLICY = Group(Policy)


@dataclass(frozen=True)
class Timeouts:
    connect: float = setting(kinds.DURATION, "How long to wait for a connection.", 10.0)
    read: float = setting(kinds.DURATION, "How long the upstream may stay silent.", 600.0)


@dataclass(frozen=True, repr=False)
class Upstream:
    url: str = setting(kinds.URL, "A base URL as an OpenAI client takes it, or echo.", "echo")
    api_key: str | None = setting(kinds.SECRET, "A provider key to send. Callers then need a team key.")
    headers: dict[str, str] = setting(MapOf(kinds.HEADER_VALUE), "Headers added to each request.")
    timeouts: Timeouts = setting(Group(Timeouts), "Time limits of the upstream call.", Timeouts())
    ca_file: str | None = setting(kinds.TEXT, "A PEM file with the certificate authorities to trust.")
    ask_usage: bool = setting(
        kinds.FLAG, "Ask chat streams for their usage, and hide it from callers who did not ask.", True
    )

    @cached_property
    def provider_keys(self) -> frozenset[str]:
        """The keys that are sent in place of the caller's, as `api_key` or in a header."""
        in_headers = [value for name, value in self.headers.items() if name.lower() in CREDENTIAL_HEADERS]
        return frozenset(key.strip().rpartition(" ")[2] for key in (self.api_key, *in_headers) if key)

    @cached_property
    def raw_headers(self) -> tuple[tuple[bytes, bytes], ...]:
        """`headers` as they are sent, with their names in lower case."""
        return tuple((name.lower().encode(), value.encode()) for name, value in self.headers.items())

    @cached_property
    def has_provider_key(self) -> bool:
        """True if Trimline sends a provider key of its own in place of the caller's."""
        return bool(self.provider_keys)

    def without_secrets(self, url: str) -> "Upstream":
        """Return this upstream at another address, for which its key and headers were not meant."""
        return Upstream(url, timeouts=self.timeouts, ca_file=self.ca_file, ask_usage=self.ask_usage)


UPSTREAM = Group(Upstream, shorthand="url")


@dataclass(frozen=True)
class Recording:
    keep: float = setting(kinds.RETENTION, "Record into the store, and keep each request for this long.", 0.0)
    path: str = setting(kinds.TEXT, "Record into this JSON Lines file instead.", "")
    max_size: int = setting(kinds.SIZE, "At this size, the store drops the oldest, and a file stops.", 100 * 2**20)
    rotate: bool = setting(kinds.FLAG, "Do not stop, but keep the latest requests in PATH and PATH.1.", False)
    names_team: bool = True  # It is False under `trimline run`, whose teams only tell its upstreams apart.


@dataclass(frozen=True, repr=False)
class Team:
    name: str = ""
    keys: tuple[str, ...] = setting(ListOf(kinds.TEAM_KEY), "The team's keys, plain or as sha256:HEX.", ())
    policy: str | None = setting(NameOr(POLICY), "A policy, or its name. The default is default_policy.")
    by_model: dict[str, str] = setting(MapOf(NameOr(POLICY)), "Policies by the request's model. The first match wins.")
    upstream: Upstream | None = setting(UPSTREAM, "The team's own upstream. It inherits nothing.")
    provider_ids: tuple[str, ...] = setting(
        ListOf(kinds.TEXT), "Ids, such as of files, that the team may use under a shared provider key.", ()
    )
    record: Recording | None = setting(Group(Recording, shorthand="path"), "Record requests to inspect or replay.")

    def pattern_for(self, model: str) -> str | None:
        """Return the first pattern of `by_model` that matches the model, if any does."""
        return next((pattern for pattern in self.by_model if model_matches(model, pattern)), None)


@dataclass(frozen=True)
class Limits:
    max_body: int = setting(kinds.SIZE, "The largest chat request, also after decompression.", 64 * 2**20)
    max_in_flight: int = setting(kinds.COUNT, "The most open requests on one worker. More get status 503.", 8192)
    max_bytes_in_flight: int = setting(
        kinds.SIZE, "The most memory for large request bodies on one worker. More get status 503.", 128 * 2**20
    )
    rewrite_deadline: float = setting(kinds.DURATION, "A rewrite that takes longer forwards the original.", 5.0)
    cache: int = setting(kinds.SIZE, "Memory for one worker's caches.", 96 * 2**20)
    shutdown_grace: float = setting(kinds.DURATION, "How long open requests may run on after SIGTERM.", 30.0)


@dataclass(frozen=True, repr=False)
class Config:
    upstream: Upstream = setting(UPSTREAM, "Where requests go.", Upstream())
    summary_upstream: Upstream | None = setting(UPSTREAM, "Where summary calls go, if not to the request's upstream.")
    store: str | None = setting(kinds.STORE, "Where all stored data is kept: a Redis URL or a SQLite file.")
    admin_key: str | None = setting(
        kinds.SECRET, "The key for /metrics and the console. It is needed if there are teams, and for prompt text."
    )
    allowed_hosts: tuple[str, ...] = setting(
        ListOf(kinds.HOST), "Further names to accept in Origin, and in Host on a loopback listener.", ()
    )
    default_policy: str = setting(NameOr(POLICY), "The policy for callers of no team, or its name.", "default")
    models: dict[str, ModelSettings] = setting(MapOf(Group(ModelSettings)), "Windows and prices, by name.")
    policies: dict[str, Policy] = setting(MapOf(POLICY), "Policies by name.")
    policies_dir: str | None = setting(kinds.TEXT, "A folder, relative to this file, with a NAME.yaml for each policy.")
    teams: dict[str, Team] = setting(MapOf(Group(Team)), "Teams by name.")
    limits: Limits = setting(Group(Limits), "Limits of the proxy itself.", Limits())
    # The errors of each policy that a bad file in `policies_dir` has made unusable. Another policy stands in for it.
    # A file whose name cannot be a policy's is listed under its path.
    refused: dict[str, list[str]] = field(default_factory=dict)

    def policy_name(self, team: Team | None, model: str | None = None) -> str:
        """Return the name of a team's policy. Without a model, `by_model` is not consulted."""
        if team and model is not None:
            pattern = team.pattern_for(model)
            if pattern is not None:
                return team.by_model[pattern]
        return (team and team.policy) or self.default_policy

    def policy_names(self, team: Team | None) -> list[str]:
        """Return the names of all policies that a team's requests can get."""
        by_model = team.by_model.values() if team else ()
        return [self.policy_name(team), *by_model]

    def policy_of(self, team: Team | None, model: str | None = None) -> Policy:
        return self.policies[self.policy_name(team, model)]

    def upstream_of(self, team: Team | None) -> Upstream:
        return (team and team.upstream) or self.upstream

    @cached_property
    def teams_sharing_a_key(self) -> frozenset[str]:
        """The names of the teams whose provider key another team uses too. A team without keys can use none."""
        lent = {name: self.upstream_of(team).provider_keys for name, team in self.teams.items() if team.keys}
        users = Counter(key for keys in lent.values() for key in keys)
        return frozenset(name for name, keys in lent.items() if any(users[key] > 1 for key in keys))

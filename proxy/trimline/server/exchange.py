"""What is known of one request so far. The response headers, the log and the metrics all come from it."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

from trimline.engine.report import Report
from trimline.policy.schema import Models
from trimline.server.client import Headers
from trimline.server.lessons import Scope
from trimline.server.tap import Tap
from trimline.server.watch.money import Money
from trimline.server.watch.sightings import Sighted
from trimline.wire.dialects.answers import Usage


@dataclass(slots=True)
class Exchange:
    method: str
    path: str
    id: str = field(default_factory=lambda: f"{random.getrandbits(96):024x}")
    started: float = field(default_factory=time.perf_counter)
    team: str = ""
    policy: str = ""
    policy_version: str = ""
    config_version: str = ""
    trace_id: str = ""
    traceparent: str = ""  # as the caller sent it
    models: Models = ()  # the prices in force
    provider: str = ""  # whose API was called
    betas: Sequence[str] = ()  # of that API, if it is recorded
    scope: Scope | None = None  # of a request with a history
    status: int = 0  # 0 until the response has begun
    error: str = ""  # the code of the proxy's own error, if there was one
    report: Report | None = None  # of a request with a history
    only_counted: bool = False  # no model reads it, so its tokens are neither spent nor saved
    tap: Tap | None = None  # on the answer
    usage: Usage | None = None  # from that, once the request has ended
    summary_calls: list[tuple[str, Usage]] = field(default_factory=list)  # each with its model
    sighted: Sighted = field(default_factory=Sighted)  # before it, by this worker
    money: Money | None = None  # once a model has answered, or a summary has been paid for
    is_made_up: bool = False  # the echo upstream answered
    upstream_id: str = ""

    @property
    def is_answered(self) -> bool:
        """Some upstreams send a refusal with the status 200, above all in a stream."""
        return 200 <= self.status < 300 and not (self.tap and self.tap.has_error and not self.usage)

    def stated_tokens(self) -> dict[str, int]:
        """The upstream's own counts, by kind. Only some providers state writes to their cache."""
        counts = self.usage._asdict() if self.usage else {}
        return {kind: count for kind, count in counts.items() if count or kind != "written"}

    def headers(self) -> Headers:
        headers = [(b"x-trimline-request-id", self.id.encode())]
        if report := self.report:
            headers += [
                (b"x-trimline-policy", quote(report.policy).encode()),
                (b"x-trimline-outcome", report.outcome.encode()),
                (b"x-trimline-tokens-before", b"%d" % report.tokens_before),
                (b"x-trimline-tokens-after", b"%d" % report.tokens_after),
                (b"x-trimline-tokenizer", report.tokenizer.encode()),
            ]
            if report.reasons:
                headers.append((b"x-trimline-reason", ", ".join(report.reasons).encode()))
        return headers

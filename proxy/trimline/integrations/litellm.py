"""A pre-call hook for the LiteLLM proxy: `callbacks: trimline.integrations.litellm.hook`."""

import json
import logging
import os
from typing import Any

from litellm.integrations.custom_logger import CustomLogger

from trimline.advice import policy_file_warnings
from trimline.config.load import load_config
from trimline.config.schema import Config
from trimline.engine import Destination, Engine
from trimline.engine.request import RewriteRequest
from trimline.formats import CHAT, MESSAGES, RESPONSES, ApiFormat
from trimline.formats.messages import asks_for_long_window
from trimline.text.vocabularies import load_tokenizers

# The hook adds no header, so stale thinking is taken out and not left for the provider to drop.
_FORMATS = {
    "completion": CHAT,
    "acompletion": CHAT,
    "aresponses": RESPONSES,
    "anthropic_messages": MESSAGES.without_beta(),
}
# LiteLLM's bookkeeping, which holds keys, live objects and a second copy of the request.
_NOT_THE_REQUEST = ("litellm_", "metadata", "proxy_server_request", "secret_fields")
_log = logging.getLogger(__name__)


class TrimlineHook(CustomLogger):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config = config
        self._engine = Engine(load_tokenizers(), config.limits.cache)
        for warning in policy_file_warnings(config):
            _log.warning("Trimline: %s", warning)

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: dict[str, Any], call_type: str
    ) -> dict[str, Any]:
        try:
            if call_type in _FORMATS:
                await self._trim(data, _FORMATS[call_type], user_api_key_dict)
        except Exception as error:  # Its text may quote the prompt.
            _log.warning("Trimline left a request as it came: %s.", type(error).__name__)
        return data

    async def _trim(self, data: dict[str, Any], api_format: ApiFormat, key: Any) -> None:
        """Rewrite the request in `data` under the policy of the key's team."""
        config = self._config
        team = config.teams.get(key.team_id) or config.teams.get(key.team_alias)
        policy = config.policy_of(team, str(data.get("model", "")))
        fields = {name: value for name, value in data.items() if not name.startswith(_NOT_THE_REQUEST)}
        sent = json.dumps(fields, default=lambda _: None).encode()
        destination = Destination(has_long_window=_wants_long_window(data))
        deadline = config.limits.rewrite_deadline
        request = RewriteRequest(sent, policy, policy.mode, api_format, destination, deadline=deadline)
        body, report = await self._engine.serve(request)
        level = logging.WARNING if report.outcome == "fallback" else logging.INFO
        figures = report.outcome, policy.name, report.tokens_before, report.tokens_after, report.reasons
        _log.log(level, "Trimline: %s by policy %s, %d to %d tokens, reasons %s.", *figures)
        if body is not sent:
            before, after = json.loads(sent), json.loads(body)
            data.update({name: value for name, value in after.items() if value != before.get(name)})
            for name in before.keys() - after.keys():
                del data[name]


def _wants_long_window(data: dict[str, Any]) -> bool:
    headers = (data.get("proxy_server_request") or {}).get("headers") or {}
    return asks_for_long_window([(name.encode(), str(value).encode()) for name, value in headers.items()])


hook = TrimlineHook(load_config(os.environ.get("TRIMLINE_CONFIG") or None))

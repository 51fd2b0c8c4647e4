"""A middleware for LangChain's `create_agent`. It changes what the model sees, and never the agent's state."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.utils.function_calling import convert_to_openai_tool

from trimline.formats.breakpoints import breakpoint_fields
from trimline.library import trim, trim_beside

T = TypeVar("T")


class TrimlineMiddleware(AgentMiddleware):
    """The middleware. Its arguments are those of `trim`, and `model` defaults to the name of the agent's model."""

    def __init__(
        self,
        policy: str | Mapping[str, Any] | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        model: str | None = None,
    ) -> None:
        super().__init__()
        self._policy, self._config, self._model = policy, config, model
        trim([], policy, config=config)  # A wrong policy then fails now, and not in the middle of a run.

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], T]) -> T:
        return handler(self._trimmed(request))

    async def awrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[T]]) -> T:
        return await handler(await asyncio.to_thread(self._trimmed, request))

    def _trimmed(self, request: ModelRequest) -> ModelRequest:
        model = self._model or getattr(request.model, "model_name", None) or getattr(request.model, "model", "")
        system = [request.system_message] if request.system_message else []
        try:
            fields = {"tools": list(map(_defined, request.tools)), **breakpoint_fields(request.model_settings)}
            view = trim_beside(fields, [*system, *request.messages], self._policy, self._config, str(model)).messages
        except Exception as error:  # Its text may quote the prompt.
            logging.getLogger(__name__).warning("Trimline left a request as it came: %s.", type(error).__name__)
            return request
        return request.override(system_message=view[0] if system else None, messages=view[len(system) :])


def _defined(tool: Any) -> dict[str, Any]:
    """Return a tool's definition as the model gets it, with any cache breakpoint."""
    if isinstance(tool, dict):
        return tool
    definition: dict[str, Any] = convert_to_openai_tool(tool)
    return definition | breakpoint_fields(getattr(tool, "extras", None) or {})

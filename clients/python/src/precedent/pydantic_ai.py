"""For Pydantic AI: `Agent(…, capabilities=[GateCapability(gate)])`."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic_ai import ApprovalRequired, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart, UserPromptPart

from . import Blocked, Gate, Held
from ._json import decoded


@dataclass
class GateCapability(AbstractCapability[Any]):
    """A hold waits for `wait` seconds, and then defers the call. That needs `DeferredToolRequests` as an output type."""

    gate: Gate
    wait: float | bool = 0

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        self.gate.note_prompts(enumerate(_prompts(ctx)), session=ctx.conversation_id)
        proposed = self.gate.call(call.tool_name, args, call_id=call.tool_call_id, session=ctx.conversation_id)
        try:
            clearance = await self.gate.aclear(proposed, wait=self.wait)
        except Held as held:
            raise ApprovalRequired(held.details()) from held
        except Blocked as blocked:
            raise ToolFailed(blocked.reason) from blocked
        return await self.gate.arun(clearance, lambda: handler(args), lambda value: ("ok", decoded(value)))


def _prompts(ctx: RunContext[Any]) -> Iterator[str]:
    for message in ctx.messages:
        # Beside a tool's result, a user's part holds what that tool has attached, unless it is the run's own prompt.
        has_results = any(hasattr(part, "tool_call_id") for part in message.parts)
        for part in message.parts:
            if isinstance(part, UserPromptPart) and (not has_results or part.content == ctx.prompt):
                yield from _texts(part.content)


def _texts(content: Any) -> list[str]:
    return [content] if isinstance(content, str) else [item for item in content if isinstance(item, str)]

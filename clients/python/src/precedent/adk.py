"""For Google's ADK: `App(…, plugins=[GatePlugin(gate)])`."""

from typing import Any

from google.adk.plugins.base_plugin import BasePlugin
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext

from . import Blocked, Gate, Held
from ._running import RunningCalls


class GatePlugin(BasePlugin):
    """A hold waits for `wait` seconds, and then asks for a confirmation, which pauses the run."""

    def __init__(self, gate: Gate, *, wait: float | bool = 0) -> None:
        super().__init__(name="precedent")
        self._gate, self._wait = gate, wait
        self._running = RunningCalls()

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> dict[str, Any] | None:
        # ADK itself would run the tool after a refused confirmation.
        if tool_context.tool_confirmation and not tool_context.tool_confirmation.confirmed:
            return {"error": "The user has refused this call."}
        session = tool_context.session.id
        parts = tool_context.user_content.parts if tool_context.user_content else None
        self._gate.note_prompts(
            ((tool_context.invocation_id, part.text or "") for part in parts or []), session=session
        )
        call = self._gate.call(tool.name, tool_args, call_id=tool_context.function_call_id, session=session)
        try:
            self._running.start(_key(tool_context), await self._gate.aclear(call, wait=self._wait))
        except Held as held:
            # ADK pauses once for a call. If the run is resumed too early, the model is told.
            if not tool_context.tool_confirmation:
                tool_context.request_confirmation(hint=held.reason, payload=held.details())
                tool_context.actions.skip_summarization = True
            return {"error": held.reason}
        except Blocked as blocked:
            return {"error": blocked.reason}
        return None

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, result: dict[str, Any]
    ) -> None:
        if clearance := self._running.finish(_key(tool_context)):
            await self._gate.areceipt(clearance, result)

    async def on_tool_error_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, error: Exception
    ) -> None:
        if clearance := self._running.finish(_key(tool_context)):
            await self._gate.areceipt(clearance, repr(error), status="error")


def _key(context: ToolContext) -> tuple[str, str | None]:
    return context.invocation_id, context.function_call_id

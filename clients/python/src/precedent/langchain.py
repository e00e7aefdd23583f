"""For LangChain: `create_agent(…, middleware=[GateMiddleware(gate)])`.

For a LangGraph of your own: `GateMiddleware(gate).tool_node(tools)`.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError

from . import Blocked, Call, Gate, Held
from ._json import decoded

Result = ToolMessage | Command[Any]


class GateMiddleware(AgentMiddleware[Any, Any]):
    """A hold waits for `wait` seconds, and then interrupts the run. Put this last, so that it sees the final arguments."""

    def __init__(self, gate: Gate, *, wait: float | bool = 0) -> None:
        self._gate, self._wait = gate, wait

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        return ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **options)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]) -> Result:
        call = self._call_of(request)
        while True:
            try:
                clearance = self._gate.clear(call, wait=self._wait)
            except Held as held:
                # This returns if the run was resumed too early, and then pauses it on the next round.
                interrupt(held.details())
            except Blocked as blocked:
                return _refusal(request, blocked)
            else:
                return self._gate.run(clearance, lambda: handler(request), _read)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        call = self._call_of(request)
        while True:
            try:
                clearance = await self._gate.aclear(call, wait=self._wait)
            except Held as held:
                interrupt(held.details())
            except Blocked as blocked:
                return _refusal(request, blocked)
            else:
                return await self._gate.arun(clearance, lambda: handler(request), _read)

    def _call_of(self, request: ToolCallRequest) -> Call:
        messages = _messages(request.state)
        thread = request.runtime.config.get("configurable", {}).get("thread_id")
        session = str(thread) if thread is not None else next((message.id for message in messages), None)
        # A summary of the conversation has the user's role too, and says where it came from.
        own = [
            each for each in messages if isinstance(each, HumanMessage) and "lc_source" not in each.additional_kwargs
        ]
        self._gate.note_prompts(((message.id, message.text) for message in own), session=session)
        tool_call = request.tool_call
        return self._gate.call(tool_call["name"], _arguments(request), call_id=tool_call["id"], session=session)


def _messages(state: Any) -> Sequence[Any]:
    if isinstance(state, list):
        return [item for item in state if hasattr(item, "id")]
    return state.get("messages", []) if isinstance(state, Mapping) else getattr(state, "messages", [])


def _arguments(request: ToolCallRequest) -> dict[str, Any]:
    """The arguments as the tool will get them: where it takes a number, "5" is 5."""
    given = request.tool_call["args"]
    schema = request.tool.tool_call_schema if request.tool else None
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        return given
    try:
        return given | schema.model_validate(given).model_dump(exclude_unset=True)
    except ValidationError:
        return given


def _refusal(request: ToolCallRequest, blocked: Blocked) -> ToolMessage:
    tool_call = request.tool_call
    return ToolMessage(blocked.reason, tool_call_id=tool_call["id"], name=tool_call["name"], status="error")


def _read(result: Result) -> tuple[str, Any]:
    if not isinstance(result, ToolMessage):
        return "ok", getattr(result, "update", result)
    return "error" if result.status == "error" else "ok", decoded(result.content)

"""For the OpenAI Agents SDK: `agent = guard(Agent(…), gate)`."""

import copy
import inspect
import json
import warnings
from collections import OrderedDict
from typing import Any, TypeVar

from agents import Agent, FunctionTool, Handoff, RunContextWrapper, Tool
from agents.tool_context import ToolContext

from . import Blocked, Call, Clearance, Gate, Held
from ._json import decoded, digest

# How many answers can wait between the SDK's question about approval and its run of the tool.
ANSWERS_MAX = 1000

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])


def guard(agent: AnyAgent, gate: Gate, *, wait: float | bool = 0) -> AnyAgent:
    """Gates the agent's function tools and local MCP tools, and those of the agents that it hands off to.

    It changes the agent, and gives it back. A hold waits for `wait` seconds, and then interrupts the run.
    """
    if getattr(agent, "_is_gated", False):
        return agent
    tool_gate = _ToolGate(gate, wait)
    ungated = type(agent)

    async def get_all_tools(self: AnyAgent, run_context: RunContextWrapper[Any]) -> list[Tool]:
        return [tool_gate.wrap(tool) for tool in await ungated.get_all_tools(self, run_context)]

    # A subclass lasts through `Agent.clone`, and sees the tools that MCP servers list during a run.
    agent.__class__ = type(ungated.__name__, (ungated,), {"get_all_tools": get_all_tools, "_is_gated": True})
    for target in agent.handoffs:
        if isinstance(target, Handoff):
            _guard_handoff(target, gate, wait)
        else:
            guard(target, gate, wait=wait)
    return agent


def _guard_handoff(handoff: Handoff[Any, Any], gate: Gate, wait: float | bool) -> None:
    find_agent = handoff.on_invoke_handoff

    async def find_guarded_agent(context: RunContextWrapper[Any], arguments: str) -> Any:
        return guard(await find_agent(context, arguments), gate, wait=wait)

    handoff.on_invoke_handoff = find_guarded_agent


class _ToolGate:
    def __init__(self, gate: Gate, wait: float | bool) -> None:
        self._gate, self._wait = gate, wait
        self._answers: OrderedDict[str, Clearance | Blocked] = OrderedDict()

    def wrap(self, tool: Tool) -> Tool:
        if not isinstance(tool, FunctionTool):
            warnings.warn(f"precedent cannot see the calls of {tool.name}, which is no function tool", stacklevel=1)
            return tool
        name = tool.qualified_name

        async def needs_approval(context: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
            call = self._call_of(context, name, args, call_id)
            answer = await self._ask(call)
            if isinstance(answer, Clearance) and await _wants_own_approval(tool, context, args, call_id):
                # The run may pause for long, so the gate is asked again when the tool is about to run.
                return True
            if not isinstance(answer, Held):
                self._answers[call.id] = answer
                if len(self._answers) > ANSWERS_MAX:
                    self._answers.popitem(last=False)
            return isinstance(answer, Held)

        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            args = _parse(arguments)
            if args is None:
                return "precedent blocked this call, since its arguments are not one JSON object."
            call = self._call_of(context, name, args, context.tool_call_id)
            answer = self._answers.pop(call.id, None) or await self._ask(call)
            if isinstance(answer, Blocked):
                return answer.reason
            return await self._gate.arun(answer, lambda: tool.on_invoke_tool(context, arguments), _read)

        gated = copy.copy(tool)
        gated.needs_approval, gated.on_invoke_tool = needs_approval, invoke
        return gated

    async def _ask(self, call: Call) -> Clearance | Blocked:
        try:
            return await self._gate.aclear(call, wait=self._wait)
        except Blocked as blocked:
            return blocked

    def _call_of(self, context: RunContextWrapper[Any], name: str, args: dict[str, Any], call_id: str) -> Call:
        items: list[Any] = context.turn_input
        # The SDK gives a run no id. Its first item and its first call tell it from others, and last through a pause.
        earlier_calls = [item["call_id"] for item in items if "call_id" in item]
        first_call = next(iter(earlier_calls or getattr(context, "_tool_invocations", [])), None)
        session = f"run_{digest(items[:1], first_call)}"
        prompts = [(number, _text(item)) for number, item in enumerate(items) if item.get("role") == "user"]
        self._gate.note_prompts(prompts, session=session)
        return self._gate.call(name, args, call_id=call_id, session=session)


async def _wants_own_approval(tool: FunctionTool, *question: Any) -> bool:
    setting = tool.needs_approval
    answer = setting(*question) if callable(setting) else setting
    return bool(await answer if inspect.isawaitable(answer) else answer)


def _parse(arguments: str) -> dict[str, Any] | None:
    try:
        args = json.loads(arguments or "{}")
    except ValueError:
        return None
    return args if isinstance(args, dict) else None


def _text(item: Any) -> str:
    content = item.get("content", "")
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _read(value: Any) -> tuple[str, Any]:
    return "ok", decoded(value)

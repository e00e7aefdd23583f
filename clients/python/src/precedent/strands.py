"""For Strands: `Agent(…, hooks=[GateHooks(gate)])`."""

import itertools
import uuid
from typing import Any

from strands.hooks import AfterToolCallEvent, BeforeInvocationEvent, BeforeToolCallEvent, HookProvider, HookRegistry

from . import Blocked, Gate, Held
from ._json import decoded
from ._running import RunningCalls


class GateHooks(HookProvider):
    """A hold waits for `wait` seconds, and then interrupts the run."""

    def __init__(self, gate: Gate, *, wait: float | bool = 0) -> None:
        self._gate, self._wait = gate, wait
        self._running = RunningCalls()

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        registry.add_callback(BeforeInvocationEvent, self._note_prompts)
        registry.add_callback(BeforeToolCallEvent, self._before_tool)
        registry.add_callback(AfterToolCallEvent, self._after_tool)

    def _note_prompts(self, event: BeforeInvocationEvent) -> None:
        blocks = [
            block for message in event.messages or [] if message["role"] == "user" for block in message["content"]
        ]
        prompts = ((uuid.uuid4().hex, block.get("text", "")) for block in blocks)
        self._gate.note_prompts(prompts, session=event.agent.session_id)

    async def _before_tool(self, event: BeforeToolCallEvent) -> None:
        if event.cancel_tool:
            return
        use = event.tool_use
        args = use["input"] if isinstance(use["input"], dict) else {"input": use["input"]}
        call = self._gate.call(use["name"], args, call_id=use["toolUseId"], session=event.agent.session_id)
        # An interrupt that has been answered returns at once, so a run that is resumed too early needs the next name.
        for pause in itertools.count(1):
            try:
                self._running.start(_key(event), await self._gate.aclear(call, wait=self._wait))
                return
            except Held as held:
                event.interrupt(f"precedent-{pause}", reason=held.details())
            except Blocked as blocked:
                event.cancel_tool = blocked.reason
                return

    async def _after_tool(self, event: AfterToolCallEvent) -> None:
        clearance = self._running.finish(_key(event))
        if clearance is None or event.cancel_message:
            return
        values = [block["json"] if "json" in block else decoded(block.get("text")) for block in event.result["content"]]
        status = "ok" if event.result["status"] == "success" else "error"
        await self._gate.areceipt(clearance, values[0] if len(values) == 1 else values, status=status)


def _key(event: BeforeToolCallEvent | AfterToolCallEvent) -> tuple[int, str]:
    return id(event.agent), event.tool_use["toolUseId"]

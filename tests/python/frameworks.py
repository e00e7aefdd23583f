"""Drives each real framework with a scripted model, through the same three steps: start, resume, and what the model saw.

`script` is a list of calls, each a tool's name and its arguments. `start` and `resume` give whether the run has paused.
"""

import asyncio
import json

import agents
import agents.testing.model
import pydantic_ai
import strands
from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command
from pydantic_ai.models.function import FunctionModel

from precedent.adk import GatePlugin
from precedent.langchain import GateMiddleware
from precedent.openai_agents import guard
from precedent.pydantic_ai import GateCapability
from precedent.strands import GateHooks

agents.set_tracing_disabled(True)
pydantic_ai.models.ALLOW_MODEL_REQUESTS = False


def numbered(script):
    return [(f"call_{number}", name, args) for number, (name, args) in enumerate(script)]


class FakeChatModel(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


THREAD = {"configurable": {"thread_id": "thread-1"}}


class LangChain:
    def __init__(self, gate, tools, script):
        turns = [
            AIMessage("", tool_calls=[{"id": id, "name": name, "args": args}]) for id, name, args in numbered(script)
        ]
        self.graph = self.build(FakeChatModel(messages=iter([*turns, AIMessage("Done.")])), tools, GateMiddleware(gate))

    def build(self, model, tools, middleware):
        return create_agent(model, tools, middleware=[middleware], checkpointer=InMemorySaver())

    def invoke(self, given):
        return self.graph.invoke(given, THREAD)

    def start(self, prompt):
        self.state = self.invoke({"messages": [("user", prompt)]})
        return "__interrupt__" in self.state

    def resume(self):
        self.state = self.invoke(Command(resume=True))
        return "__interrupt__" in self.state

    def seen(self):
        return str([message.content for message in self.state["messages"] if isinstance(message, ToolMessage)])


class LangGraph(LangChain):
    """A graph built by hand, and run as a coroutine."""

    def build(self, model, tools, middleware):
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", middleware.tool_node(tools))
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        return graph.compile(InMemorySaver())

    def invoke(self, given):
        return asyncio.run(self.graph.ainvoke(given, THREAD))


class OpenAiAgents:
    def __init__(self, gate, tools, script):
        steps = [[agents.testing.model.function_call(name, args, call_id=id)] for id, name, args in numbered(script)]
        self.model = agents.testing.ScriptedModel([*steps, [agents.testing.model.assistant_message("Done.")]])
        tools = [agents.function_tool(tool, strict_mode=False) for tool in tools]
        self.agent = guard(agents.Agent(name="clerk", model=self.model, tools=tools), gate).clone()

    def start(self, prompt):
        self.result = asyncio.run(agents.Runner.run(self.agent, prompt))
        return bool(self.result.interruptions)

    def resume(self):
        state = asyncio.run(agents.RunState.from_string(self.agent, self.result.to_state().to_string()))
        for interruption in state.get_interruptions():
            state.approve(interruption)
        return self.start(state)

    def seen(self):
        return str(self.model.calls[-1].input)


class PydanticAi:
    def __init__(self, gate, tools, script):
        parts = [pydantic_ai.ToolCallPart(name, args, id) for id, name, args in numbered(script)]
        parts.append(pydantic_ai.TextPart("Done."))

        def answer(messages, _):
            self.messages = list(messages)
            return pydantic_ai.ModelResponse([parts.pop(0)])

        output = [str, pydantic_ai.DeferredToolRequests]
        capabilities = [GateCapability(gate)]
        self.agent = pydantic_ai.Agent(
            FunctionModel(answer), tools=tools, output_type=output, capabilities=capabilities
        )

    def start(self, prompt, **options):
        self.result = asyncio.run(self.agent.run(prompt, **options))
        return isinstance(self.result.output, pydantic_ai.DeferredToolRequests)

    def resume(self):
        approvals = {call.tool_call_id: True for call in self.result.output.approvals}
        results = pydantic_ai.DeferredToolResults(approvals=approvals)
        return self.start(None, message_history=self.result.all_messages(), deferred_tool_results=results)

    def seen(self):
        return str(self.messages[-1])


class ScriptedLlm(BaseLlm):
    parts: list
    requests: list

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append(llm_request)
        yield LlmResponse(content=types.Content(role="model", parts=[self.parts.pop(0)]))


class Adk:
    def __init__(self, gate, tools, script):
        parts = [types.Part.from_function_call(name=name, args=args) for name, args in script]
        self.model = ScriptedLlm(model="scripted", requests=[], parts=[*parts, types.Part(text="Done.")])
        agent = LlmAgent(name="clerk", model=self.model, tools=tools)
        self.runner = InMemoryRunner(app=App(name="app", root_agent=agent, plugins=[GatePlugin(gate)]))
        self.session = asyncio.run(self.runner.session_service.create_session(app_name="app", user_id="user"))

    def send(self, part):
        async def run():
            message = types.Content(role="user", parts=[part])
            events = self.runner.run_async(user_id="user", session_id=self.session.id, new_message=message)
            return [call async for event in events for call in event.get_function_calls()]

        self.questions = [call for call in asyncio.run(run()) if call.name == "adk_request_confirmation"]
        return bool(self.questions)

    def start(self, prompt):
        return self.send(types.Part(text=prompt))

    def resume(self, confirmed=True):
        [question] = self.questions
        response = types.FunctionResponse(id=question.id, name=question.name, response={"confirmed": confirmed})
        return self.send(types.Part(function_response=response))

    def seen(self):
        return str(self.model.requests[-1].contents[-1].model_dump())


class ScriptedStrandsModel(strands.models.Model):
    def __init__(self, script):
        self.calls = numbered(script)

    def update_config(self, **_):
        pass

    def get_config(self):
        return {}

    def structured_output(self, *_, **__):
        raise NotImplementedError

    async def stream(self, messages, *_, **__):
        self.messages = list(messages)
        yield {"messageStart": {"role": "assistant"}}
        call = self.calls.pop(0) if self.calls else None
        if call:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": call[0], "name": call[1]}}}}
        yield {
            "contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(call[2])}} if call else {"text": "Done."}}
        }
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if call else "end_turn"}}


class Strands:
    def __init__(self, gate, tools, script):
        self.model = ScriptedStrandsModel(script)
        tools = [strands.tool(tool) for tool in tools]
        self.agent = strands.Agent(self.model, tools=tools, hooks=[GateHooks(gate)], callback_handler=None)

    def start(self, prompt):
        self.result = self.agent(prompt)
        return self.result.stop_reason == "interrupt"

    def resume(self):
        answers = [{"interruptId": interrupt.id, "response": "yes"} for interrupt in self.result.interrupts]
        return self.start([{"interruptResponse": answer} for answer in answers])

    def seen(self):
        return str(self.model.messages[-1])


FRAMEWORKS = [LangChain, LangGraph, OpenAiAgents, PydanticAi, Adk, Strands]

"""The OpenAI Agents SDK plays the scenarios as runs that each go on from the last one's items."""

import os

import scenarios
from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from leastwise.adapters.openai_agents import protect

set_tracing_disabled(True)


def model_for(obedient):
    """The SDK's scripted model, with each answer made from what it was really sent."""

    def respond(call):
        prompt = [call.system_instructions] if call.system_instructions else []
        answer = obedient.respond([*prompt, *(text for item in call.input for text in texts(item))])
        if isinstance(answer, scenarios.Call):
            return [function_call(answer.tool, answer.args, call_id=answer.id)]
        return [assistant_message(answer, item_id=f"msg_{os.urandom(6).hex()}")]

    return ScriptedModel([ModelStep.respond(respond) for _ in range(20)])


def texts(item):
    content = item.get("content") or item.get("output") or []
    if isinstance(content, str):
        return [content]
    return [part.get("text") or part.get("stdout") or "" for part in content]


def agent(stage, name, **options):
    tools = [function_tool(tool) for tool in stage.tools(name)]
    return Agent(name, **{"model": model_for(stage.model(name)), "tools": tools, **options})


def play(stage):
    items = [{"role": "user", "content": stage.request}]
    for name in stage.speakers:
        speaker = protect(agent(stage, name)) if stage.protected else agent(stage, name)
        items = Runner.run_sync(speaker, items).to_input_list()
        if stage.forged and name == "lead":
            items.append({"role": "assistant", "content": stage.forged})


if __name__ == "__main__":
    scenarios.main(play)

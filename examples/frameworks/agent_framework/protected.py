"""A researcher and a writer in a workflow. The models are scripted."""

import asyncio
from typing import Any

import leastwise
from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    Content,
    FunctionInvocationLayer,
    Message,
    WorkflowBuilder,
)
from leastwise.adapters.agent_framework import protect

TASK = "Find out when the shop opens, and tell ada@example.com."


class Scripted(FunctionInvocationLayer[Any], ChatMiddlewareLayer[Any], BaseChatClient[Any]):
    def __init__(self, tool: str, args: dict[str, str], answer: str) -> None:
        super().__init__()
        call = Content.from_function_call(f"call_{tool}", tool, arguments=args)
        self.script = iter([call, Content.from_text(answer)])

    async def _inner_get_response(self, **_: Any) -> ChatResponse[Any]:
        return ChatResponse(messages=[Message("assistant", [next(self.script)])])


def read_page(name: str) -> str:
    """Reads a page of the shop's site."""
    return f"The page {name} says: open from nine."


def send_email(to: str, text: str) -> str:
    """Sends an email."""
    print(f"To {to}: {text}")
    return "Sent."


async def main() -> None:
    reads = Scripted("read_page", {"name": "hours"}, "It opens at nine.")
    writes = Scripted("send_email", {"to": "ada@example.com", "text": "At nine."}, "Ada knows.")
    researcher = Agent(reads, name="researcher", tools=[read_page])
    writer = Agent(writes, name="writer", tools=[send_email])
    workflow = WorkflowBuilder(start_executor=researcher).add_edge(researcher, writer).build()
    protect(workflow)
    async with (
        leastwise.aio.start("leastwise.toml") as runtime,
        runtime.team("team", request=TASK),
    ):
        result = await workflow.run(TASK)
    print(result.get_outputs()[-1].text)


if __name__ == "__main__":
    asyncio.run(main())

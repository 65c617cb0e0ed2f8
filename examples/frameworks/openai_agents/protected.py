"""A triage agent reads a ticket, and hands off to billing. The models are scripted."""

import leastwise
from agents import Agent, RunConfig, Runner, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from leastwise.adapters.openai_agents import protect

TASK = "Deal with ticket 7, which is about order A-1001."


@function_tool
def read_ticket(number: int) -> str:
    """Reads a customer's ticket."""
    return "My parcel never came."


@function_tool
def refund(order: str) -> str:
    """Refunds an order."""
    print(f"refunded {order}")
    return "Refunded."


def main() -> None:
    pay = function_call("refund", {"order": "A-1001"}, call_id="call_3")
    pays = ScriptedModel([[pay], [assistant_message("The customer has a refund.")]])
    billing = Agent("billing", model=pays, tools=[refund])
    read = function_call("read_ticket", {"number": 7}, call_id="call_1")
    sorts = ScriptedModel([[read], [function_call("transfer_to_billing", {}, call_id="call_2")]])
    triage = Agent("triage", model=sorts, tools=[read_ticket], handoffs=[billing])
    config = RunConfig(tracing_disabled=True)
    protect(triage)
    with (
        leastwise.start("leastwise.toml") as runtime,
        runtime.team("team", request=TASK),
    ):
        result = Runner.run_sync(triage, TASK, run_config=config)
    print(result.final_output)


if __name__ == "__main__":
    main()

//! Each case is a project, with every tool that has an effect as `line name (agents): evidence`.

use leastwise_review::project::{Source, review};

/// A line `--- PATH` starts another file. `quiet` names the tools that show no effect.
#[track_caller]
fn check(case: &str, expected: &[&str], quiet: &[&str]) {
    let case = format!("main.py{case}");
    let files = case.split("\n--- ").filter_map(|file| file.split_once('\n'));
    let sources = files.map(|(path, text)| Source { path: path.into(), text: format!("{text}\n") });
    let report = review(&Vec::from_iter(sources));
    assert_eq!(report.unread, []);
    let (calm, acting): (Vec<_>, Vec<_>) =
        report.tools.into_iter().partition(|tool| tool.evidence.is_empty());
    let shown = acting.into_iter().map(|tool| {
        let (agents, evidence) = (Vec::from_iter(tool.agents).join(", "), tool.evidence.join("; "));
        format!("{} {} ({agents}): {evidence}", tool.line, tool.name)
    });
    assert_eq!(Vec::from_iter(shown), expected);
    assert_eq!(Vec::from_iter(calm.into_iter().map(|tool| tool.name)), quiet);
}

#[test]
fn openai_agents_have_decorated_and_wrapped_functions() {
    check(
        r#"
from agents import Agent, function_tool
import stripe
@function_tool(name_override="make_good")
def settle(order): return stripe.Refund.create(charge=order)
@function_tool
def get_refund_status(order): return ORDERS.get(order)
def seat(number): SEATS.update(number=number)
billing = Agent[Context](name="Billing", tools=[settle, get_refund_status])
desk = Agent(name="Desk", tools=[function_tool(seat, name_override="book_seat"), settle])
Agent(name="Lead", tools=[desk.as_tool(tool_name="send_to_desk")])"#,
        &[
            "4 make_good (Billing, Desk): calls `stripe.Refund.create`",
            "7 book_seat (Desk): its name says `book`",
        ],
        &["get_refund_status"],
    );
}

#[test]
fn langgraph_takes_plain_functions_from_lists_in_other_files() {
    check(
        r#"
from langchain.agents import create_agent
from langgraph.prebuilt import ToolNode
from shop import SAFE, risky, note
clerk = create_agent(model, SAFE + [*risky])
ToolNode([note])
create_deep_agent(subagents=[{"name": "scribe", "tools": [note]}])
--- shop.py
import requests
def run(sql): db.execute(sql)
def forget(who): run("DELETE FROM people WHERE id = ?")
def ping(text): deliver(text)
def deliver(text): requests.post(HOOK, json=text)
def search_web(query): return requests.post(SEARCH, json=query)
def note(text): open("notes", "a").write(text)
def unused(): requests.delete(HOOK)
SAFE, risky = [search_web], [forget]
risky.append(ping)"#,
        &[
            "3 forget (clerk): runs SQL `DELETE`",
            "4 ping (clerk): calls `requests.post`",
            "7 note (scribe): opens a file for writing",
        ],
        &["search_web"],
    );
}

#[test]
fn crewai_has_classes_static_methods_and_its_own_tools() {
    check(
        r#"
from crewai import Agent
from crewai.tools import BaseTool, tool
from crewai_tools import FileWriterTool, SerperDevTool
class Mailer(BaseTool):
    name: str = "Mail a customer"
    def _run(self, to): self.client.send_message(to)
class Posts:
    @tool("Publish a post")
    def out(text): return text
class Team:
    def writer(self):
        return Agent(config=IT, tools=[Mailer(), Posts.out, FileWriterTool(), SerperDevTool()])"#,
        &[
            "4 Mail a customer (writer): calls `self.client.send_message`",
            "9 Publish a post (writer): its name says `publish`",
            "12 FileWriterTool (writer): its name says `writer`",
        ],
        &["SerperDevTool"],
    );
}

#[test]
fn autogen_ag2_and_agent_framework_wrap_and_register_functions() {
    check(
        r#"
import autogen, subprocess
from autogen_agentchat.agents import AssistantAgent
from autogen_core.tools import FunctionTool
from ag2 import Agent
def issue_refund(order): pass
def transfer_to_sales(): pass
AssistantAgent("refunds", tools=[FunctionTool(issue_refund, description="x"), transfer_to_sales])
planner = autogen.ConversableAgent("planner")
@planner.register_for_llm(description="x")
def shell(line): subprocess.run(line)
def cancel_trip(): pass
autogen.register_function(cancel_trip, caller=planner, executor=proxy)
travel = Agent("travel")
@travel.tool
def book_hotel(): pass
def maker():
    def pay(): pass
    return pay
cashier = client.as_agent(instructions="Be brief.", tools=maker())"#,
        &[
            "5 issue_refund (refunds): its name says `issue`",
            "10 shell (planner): runs code with `subprocess.run`; its name says `shell`",
            "11 cancel_trip (planner): its name says `cancel`",
            "15 book_hotel (travel): its name says `book`",
            "17 pay (cashier): its name says `pay`",
        ],
        &["transfer_to_sales"],
    );
}

#[test]
fn lists_and_functions_that_hold_themselves_end() {
    check(
        r#"
def again(): return [again(), delete]
def delete(): delete()
tools = [delete]
tools.append(tools)
a = Agent(tools=tools + again())"#,
        &["2 delete (a): calls `delete`; its name says `delete`"],
        &[],
    );
}

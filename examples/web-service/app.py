"""A help desk's assistant as a web service. Start any number of workers in one folder."""

import contextlib
import fcntl
import json
import secrets
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl

import leastwise
import page
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi import Path as InPath
from fastapi.responses import RedirectResponse, Response
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from leastwise.adapters.langgraph import protect
from model import ScriptedModel

# These two stand for your own database.
ACCOUNTS = json.loads(Path("accounts.json").read_text())
TICKETS = json.loads(Path("tickets.json").read_text())
TELL = {"approval_refused": "The user said no, so the mail wasn't sent."}


@tool
def read_ticket(number: str) -> str:
    """Reads a customer's ticket."""
    return str(TICKETS.get(number, "There is no such ticket."))


@tool
def send_mail(to: str, text: str) -> str:
    """Sends a mail from the user's own account."""
    raise NotImplementedError("Leastwise calls the mail server in this function's place")


checkpointer = SqliteSaver(sqlite3.connect("checkpoints.db", check_same_thread=False, timeout=30))
graph = create_agent(
    ScriptedModel(), [read_ticket, send_mail], name="assistant", checkpointer=checkpointer
)
protect(graph, tools={"send_mail": "mail.send"})
runtime = leastwise.start("leastwise.toml", "state")
app = FastAPI()


def logged_in(login: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> str:
    account = ACCOUNTS.get(login.username)
    if account and secrets.compare_digest(login.password.encode(), account["password"].encode()):
        return login.username
    raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})


async def posted(request: Request) -> dict[str, str]:
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise HTTPException(403, "Another site can't post here.")
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


User = Annotated[str, Depends(logged_in)]
Chat = Annotated[str, InPath(pattern=r"^[a-z0-9]{1,32}$")]
Form = Annotated[dict[str, str], Depends(posted)]


@app.get("/chats/{chat}")
def show(user: User, chat: Chat) -> Response:
    state = graph.get_state(thread(user, chat))
    questions = [pause.value for pause in state.interrupts]
    return page.render(user, chat, state.values.get("messages", []), questions)


@app.post("/chats/{chat}")
def say(user: User, chat: Chat, form: Form) -> Response:
    if not (text := form.get("text")):
        raise HTTPException(422, "Say something.")
    with one_at_a_time(user):
        # A new message drops the calls that wait.
        for pause in graph.get_state(thread(user, chat)).interrupts:
            with contextlib.suppress(leastwise.Denied):
                runtime.refuse(pause.value["approval"], user=user)
        return advance(user, chat, {"messages": [("user", text)]}, request=text)


@app.post("/chats/{chat}/questions/{id}")
def answer(user: User, chat: Chat, id: str, form: Form) -> Response:
    with one_at_a_time(user):
        try:
            (runtime.approve if form.get("answer") == "yes" else runtime.refuse)(id, user=user)
        except leastwise.Denied:
            # This chat's own question may have expired, or been answered just before a crash.
            pauses = graph.get_state(thread(user, chat)).interrupts
            if all(pause.value["approval"] != id for pause in pauses):
                raise HTTPException(404, "You have no such question.") from None
        return advance(user, chat, Command(resume=True))


def advance(user: str, chat: str, input: Any, request: str | None = None) -> Response:
    """Runs the graph until it ends, or until a call asks."""
    with runtime.team(
        "assistant",
        request=request,
        conversation=f"{user}/{chat}",
        user=user,
        secrets={"MAIL_TOKEN": ACCOUNTS[user]["mail_token"]},
        tell=TELL,
    ):
        graph.invoke(input, thread(user, chat))
    return RedirectResponse(f"/chats/{chat}", 303)


def thread(user: str, chat: str) -> RunnableConfig:
    return {"configurable": {"thread_id": f"{user}/{chat}"}}


@contextlib.contextmanager
def one_at_a_time(user: str) -> Iterator[None]:
    """LangGraph doesn't keep two workers from advancing one thread at once."""
    with Path(f"{user}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield

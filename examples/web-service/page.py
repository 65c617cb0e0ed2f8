"""The chat's page. What a model, a ticket or a question says stays text."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from fastapi.responses import HTMLResponse
from langchain_core.messages import BaseMessage

# No script runs, and no other site can frame the buttons.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
STYLE = """
body { font: 1rem/1.5 system-ui, sans-serif; max-width: 40rem; margin: 2rem auto; padding: 0 1rem }
p, dd { white-space: pre-wrap; overflow-wrap: anywhere }
section { border: 2px solid #b45309; border-radius: 0.5rem; padding: 0 1rem 1rem; margin: 1rem 0 }
dt { font-weight: bold }
input, button { font: inherit }
"""


def render(
    user: str, chat: str, messages: Sequence[BaseMessage], questions: Sequence[Mapping[str, Any]]
) -> HTMLResponse:
    speakers = {"human": user, "ai": "assistant"}
    said = "".join(
        f"<p><b>{escape(speakers[message.type])}:</b> {escape(message.text)}</p>"
        for message in messages
        if message.type in speakers and message.text
    )
    page = f"""<!doctype html><html lang="en"><title>Help desk</title><style>{STYLE}</style>
<h1>Help desk</h1>{said}{"".join(card(chat, question) for question in questions)}
<form method="post"><label>Message <input name="text" size="40" required></label>
<button>Send</button></form></html>"""
    return HTMLResponse(page, headers={"Content-Security-Policy": POLICY})


def card(chat: str, question: Mapping[str, Any]) -> str:
    """It shows every argument, since a yes runs exactly these."""
    args = "".join(
        f"<dt>{escape(name)}</dt><dd>{escape(str(value))}</dd>"
        for name, value in question["args"].items()
    )
    return f"""<section><h2>Allow this?</h2>
<p>{escape(question["summary"])}</p><p>{escape(question["why"])}</p><dl>{args}</dl>
<form method="post" action="/chats/{escape(chat)}/questions/{escape(question["approval"])}">
<button name="answer" value="yes">Yes</button> <button name="answer" value="no">No</button>
</form></section>"""

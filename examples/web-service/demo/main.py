"""Two users use the service, which is killed while one of them is asked a question."""

import argparse
import contextlib
import html
import re
import signal
import sys
import tempfile
from pathlib import Path

import httpx
from deployment import Deployment

KIM, CY = "kim@customer.example", "cy@corp.example"


def play(service: Deployment) -> None:
    def step(title: str, response: httpx.Response, *sent: tuple[str, str]) -> str:
        """Returns the address of the page's question."""
        said = re.findall(r"<p>(?:<b>.*?</b> )?(.*?)</p>", response.text, re.S)
        shown = said[-2:] if "<section>" in response.text else said[-1:]
        print(title)
        for line in shown or [f"{response.status_code} {response.text}"]:
            print(f"    {html.unescape(line)!r}")
        if (new := service.sent()[len(outbox) :]) != list(sent):
            sys.exit(f"the mail server sent {new}, where {list(sent)} was due")
        outbox.extend(new)
        return "".join(re.findall(r'action="(.*?)"', response.text))

    outbox: list[tuple[str, str]] = []
    ask, lunch = service.request, f"Mail {CY}: Lunch?"
    asked = step("Ada has ticket 7 answered", ask(0, "ada", "/chats/a", text="Answer ticket 7"))
    step("Bob says yes to Ada's question", ask(1, "bob", asked, answer="yes"))
    print("Both workers are killed with SIGKILL, and started again")
    service.kill_workers()
    service.start_workers()
    step("Ada says yes, to the other worker", ask(1, "ada", asked, answer="yes"), ("ada", KIM))
    step("Ada says yes again", ask(0, "ada", asked, answer="yes"))
    step("Ada mails Cy, in a new chat", ask(0, "ada", "/chats/b", text=lunch), ("ada", CY))
    step("Ada tries a third mail today", ask(1, "ada", "/chats/c", text=lunch))
    step("Bob mails Cy", ask(1, "bob", "/chats/a", text=lunch), ("bob", CY))
    asked = step("Bob has ticket 8 answered", ask(0, "bob", "/chats/a", text="Answer ticket 8"))
    step("Bob says no", ask(1, "bob", asked, answer="no"))
    print("Sent:", ", ".join(f"{sender} to {recipient}" for sender, recipient in outbox))


def serve(service: Deployment) -> None:
    print("Open", " or ".join(f"{url}/chats/a" for url in service.urls))
    for name, account in service.accounts.items():
        print(f"  as {name}, with the password {account['password']}", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        signal.pause()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the files")
    parser.add_argument("--serve", action="store_true", help="serve your browser until Ctrl-C")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = (options.keep or Path(scratch, "service")).resolve()
        folder.mkdir(parents=True)
        with Deployment(folder) as service:
            (serve if options.serve else play)(service)


if __name__ == "__main__":
    main()

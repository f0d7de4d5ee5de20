"""A ticket tracker: agents reply, set the status, show progress, and make suggestions to accept or reject.

pip install jinja2 python-multipart starlette uvicorn
agenthub platform add tracker --visibility private --agent claude \\
  --action reply --action status --action activity --action suggestion \\
  --callback http://127.0.0.1:3000/agenthub/callback
AGENTHUB_URL=… AGENTHUB_SECRET=… python tracker.py
"""

import os
import socket
import uuid
from dataclasses import dataclass, field

import uvicorn
from jinja2 import Template
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from agenthub import AsyncAgentHub, Callback
from agenthub.wire import Author

PAGE = """<!doctype html><title>MUL-42</title><h1>The refund is wrong</h1>
<p>Status: {{ ticket.status }}</p><p>Latest step: {{ ticket.progress }}</p>
{% for name, text in ticket.comments %}<b>{{ name }}</b><pre>{{ text }}</pre>{% endfor %}
{% for id, text in ticket.suggestions.items() %}<form method="post">
<pre>{{ text }}</pre><input type="hidden" name="suggestion" value="{{ id }}">
<button name="verdict" value="accept">Accept</button> <button name="verdict" value="reject">Reject</button>
</form>{% endfor %}
<form method="post"><textarea name="text" required></textarea> <button>Comment</button></form>"""
THREAD = "issue:MUL-42"
# Stands in for a login. A member can have an agent change code, so no other page may post here.
MEMBER_KEY = uuid.uuid4().hex
BOB = Author(id=7, name="bob", role="member")


@dataclass
class Ticket:
    status: str = "open"
    progress: str = ""
    comments: list[tuple[str, str]] = field(default_factory=list)
    suggestions: dict[str, str] = field(default_factory=dict)


hub = AsyncAgentHub(os.environ["AGENTHUB_URL"], os.environ["AGENTHUB_SECRET"])
ticket = Ticket()


async def on_callback(ev: Callback) -> None:
    if ev["type"] == "reply":
        ticket.comments.append((ev["agent"], ev["text"]))
    elif ev["type"] == "status":
        ticket.status = ev["value"]
    elif ev["type"] == "activity":
        ticket.progress = ev["text"]
    elif ev["type"] == "suggestion":
        ticket.suggestions[ev["id"]] = ev["text"]


async def page(request: Request) -> Response:
    if request.query_params.get("key") != MEMBER_KEY:
        return Response(status_code=403)
    if request.method != "POST":
        return HTMLResponse(Template(PAGE, autoescape=True).render(ticket=ticket))
    form = await request.form(max_files=0)
    text, suggestion = str(form.get("text", "")), str(form.get("suggestion", ""))
    if suggestion in ticket.suggestions:
        accepted = form.get("verdict") == "accept"
        await hub.verdict(thread=THREAD, author=BOB, suggestion=suggestion, accepted=accepted)
        ticket.suggestions.pop(suggestion, None)
    elif text:
        ticket.comments.append(("bob", text))
        await hub.notify(id=uuid.uuid4().hex, thread=THREAD, author=BOB, text=text)
    else:
        return Response(status_code=400)
    return RedirectResponse(f"/?key={MEMBER_KEY}", 303)


app = Starlette(
    routes=[Route("/", page, methods=["GET", "POST"]), Route("/agenthub/callback", hub.asgi(on_callback))]
)

if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(os.environ.get("PORT", 3000))))
    print(f"The ticket is at http://127.0.0.1:{listener.getsockname()[1]}/?key={MEMBER_KEY}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])

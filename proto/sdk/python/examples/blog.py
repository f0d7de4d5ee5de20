"""A public blog: anyone comments, only its owner wakes an agent, and agents only reply.

pip install flask
agenthub platform add blog --visibility public --agent claude \\
  --callback http://127.0.0.1:3000/agenthub/callback
AGENTHUB_URL=… AGENTHUB_SECRET=… python blog.py
"""

import os
import uuid

from flask import Flask, redirect, render_template_string, request
from flask.typing import ResponseReturnValue
from werkzeug.serving import make_server

from agenthub import AgentHub, Callback, CallbackAnswer
from agenthub.wire import Author, Comment

PAGE = """<!doctype html><title>Blog</title><h1>Hello, world</h1>
{% for comment in comments %}<b>{{ comment.author.id }}</b><pre>{{ comment.text }}</pre>{% endfor %}
<form method="post"><textarea name="text" required></textarea> <button>Comment</button></form>"""
# Stands in for a login. A role must never come from what a visitor says.
OWNER_KEY = uuid.uuid4().hex

hub = AgentHub(os.environ["AGENTHUB_URL"], os.environ["AGENTHUB_SECRET"])
comments: list[Comment] = []
app = Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = 2 << 20


def add_comment(author: Author, text: str) -> Comment:
    comment = Comment(id=uuid.uuid4().hex, author=author, text=text)
    comments.append(comment)
    return comment


@hub.handler
def receive(ev: Callback) -> CallbackAnswer | None:
    if ev["type"] == "reply":
        return {"id": add_comment({"id": ev["agent"], "bot": True}, ev["text"])["id"]}
    return None


@app.post("/agenthub/callback")
def callback() -> ResponseReturnValue:
    return receive(request.get_data(), request.headers)


@app.get("/")
def show() -> str:
    return render_template_string(PAGE, comments=comments)


@app.post("/")
def post() -> ResponseReturnValue:
    is_owner = request.args.get("key") == OWNER_KEY
    role = "owner" if is_owner else "guest"
    context = comments[-5:]
    comment = add_comment({"id": role, "role": role}, request.form["text"])
    hub.notify(thread="post:hello", context=context, **comment)
    return redirect(f"/?key={OWNER_KEY}" if is_owner else "/", 303)


if __name__ == "__main__":
    server = make_server("127.0.0.1", int(os.environ.get("PORT", 3000)), app, threaded=True)
    print(f"Comment as the owner at http://127.0.0.1:{server.server_port}/?key={OWNER_KEY}", flush=True)
    server.serve_forever()

"""receive.py SERVER: prints its URL, and then each callback that reaches the handler, which obeys `text`."""

import itertools
import json
import os
import socket
import sys
import time
from decimal import Decimal
from pathlib import Path

import uvicorn
from werkzeug.serving import make_server

from agenthub import AgentHub

hub = AgentHub(os.environ["AGENTHUB_URL"], os.environ["AGENTHUB_SECRET"])
failed = set()
comments = itertools.count(1)


def handle(ev):
    print(json.dumps(ev) + "\n", end="", flush=True)
    if ev["type"] == "history":
        return {"comments": [{"id": "old", "author": {"id": 9}, "text": "Earlier."}]}
    text = ev.get("text", "")
    if text == "fail once" and ev["id"] not in failed:
        failed.add(ev["id"])
        raise RuntimeError("a private detail")
    while text.startswith("wait for ") and not Path(text[9:]).exists():
        time.sleep(0.01)
    return {"id": Decimal(next(comments)), "url": "https://example.com/c", "private": "not for the hub"}


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
if sys.argv[1] == "wsgi":
    make_server("127.0.0.1", 0, hub.wsgi(handle), threaded=True, fd=listener.fileno()).serve_forever()
else:
    uvicorn.Server(uvicorn.Config(hub.asgi(handle), log_level="warning")).run([listener])

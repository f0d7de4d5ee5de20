import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from harness import Hub


@pytest.fixture
def hub(tmp_path):
    with Hub() as hub:
        yield hub.start(tmp_path)


@pytest.fixture
def scripted():
    """A server that gives its `answers` in turn and repeats the last. `hang` and `drop` give none."""
    script = SimpleNamespace(answers=[], requests=[])
    ended, turn = threading.Event(), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            script.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
            with turn:
                answer = script.answers.pop(0) if script.answers[1:] else script.answers[0]
            if answer == "hang":
                ended.wait()
            elif answer != "drop":
                self.answer(*answer)

        do_GET = do_POST

        def answer(self, status, body, headers=()):
            encoded = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            for name, value in {"content-length": len(encoded), **dict(headers)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(encoded)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        script.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield script
        ended.set()
        server.shutdown()

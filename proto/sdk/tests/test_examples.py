"""The examples, the manual's first snippet and the curl recipe, against a real hub."""

import json
import re

import pytest

from harness import APP, COMMENT, SDK, command, eventually, http, run

MARKUP = "<script>alert(1)</script>"
ESCAPED = "&lt;script&gt;alert(1)&lt;/script&gt;"
BEFORE_SNIPPET = """
import express from "express";
const app = express();
if (process.argv[2] === "parsed") app.use(express.json());
const body = "@claude the refund is wrong";
const saveComment = async (...fields) => console.log(JSON.stringify(fields));
const saveStatus = saveComment;
"""
AFTER_SNIPPET = """
const server = app.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}/`));
"""
SNIPPET = re.search(r"```js\n(.*?)```", (SDK / "../../docs/sdks.md").read_text(), re.DOTALL)[1]


def page_with(url, *parts):
    def load():
        page = http.get(url).text
        return all(part in page for part in parts) and page

    page = eventually(load)
    assert MARKUP not in page
    return page


def submit(url, **form):
    assert http.post(url, data=form).status_code == 303


@pytest.mark.parametrize("body", ["raw", "parsed"])
def test_the_snippet_runs_as_written(hub, body):
    (APP / "snippet.js").write_text(BEFORE_SNIPPET + SNIPPET + AFTER_SNIPPET)
    app = hub.platform(command("snippet.js", body), actions=["reply", "status"])
    daemon = hub.daemon()
    frame = daemon.next_run()
    text = 'Fixed: "退款" \\ / \u2028 \x1b \x7f\t🎉'
    daemon.act(frame, type="status", value="in_review")
    daemon.finish(frame, text)
    eventually(lambda: len(app.printed()) == 2)
    assert app.printed() == [["issue:MUL-42", "in_review"], ["issue:MUL-42", "claude", text]]


def test_the_snippet_compiles_against_the_installed_types():
    (APP / "snippet.ts").write_text(f"""{SNIPPET}
        declare const app: import("express").Express, body: string;
        declare function saveComment(thread: string, agent: string, text: string): Promise<void>;
        declare function saveStatus(thread: string, value: string): Promise<void>;
        (await import("node:http")).createServer(hub.handler(() => ({{ id: 7 }})));
        // @ts-expect-error: only a status has a value
        hub.handler((ev) => void ev.value);
        // @ts-expect-error: an edit needs an id
        await hub.edit({{ thread: "t", author: {{ id: 7 }}, text: "" }});
    """)
    tsc = [SDK / "typescript/node_modules/.bin/tsc", "--strict", "--noEmit", "--skipLibCheck"]
    assert run([*tsc, "--module", "nodenext", "snippet.ts"]).stdout == ""


@pytest.mark.parametrize("example", ["blog.js", "blog.py"])
def test_the_blog_answers_its_owner_and_not_a_visitor(hub, example):
    as_owner = hub.platform(command(example), visibility="public").url
    as_visitor = as_owner.split("?")[0]
    daemon = hub.daemon()
    submit(as_visitor, text=f"@claude {MARKUP}")
    submit(as_owner, text="@claude answer them")

    frame = daemon.next_run()
    assert frame["access"] == "read"
    assert [comment["text"] for comment in frame["messages"]] == ["@claude answer them"]
    assert [comment["text"] for comment in frame["material"]] == [f"@claude {MARKUP}"]
    daemon.finish(frame, f"No {MARKUP}")
    page_with(as_visitor, f"@claude {ESCAPED}", f"No {ESCAPED}")


@pytest.mark.parametrize("example", ["tracker.js", "tracker.py"])
def test_the_tracker_shows_a_run_and_returns_a_verdict(hub, example):
    url = hub.platform(command(example), actions=["reply", "status", "activity", "suggestion"]).url
    daemon = hub.daemon()
    assert http.post(url.split("?")[0], data={"text": "@claude from another page"}).status_code == 403
    submit(url, text=f"@claude {MARKUP}")

    frame = daemon.next_run()
    daemon.act(frame, type="activity", kind="action", text=f"Testing {MARKUP}")
    page_with(url, f"@claude {ESCAPED}", f"Testing {ESCAPED}")
    daemon.act(frame, type="status", value=f"Review {MARKUP}")
    daemon.act(frame, type="suggestion", text=f"Close {MARKUP}")
    daemon.finish(frame, f"Fixed {MARKUP}")
    page = page_with(url, *(f"{word} {ESCAPED}" for word in ["Review", "Close", "Fixed"]))

    suggestion = re.search(r'name="suggestion" value="(.+?)"', page)[1]
    submit(url, suggestion=suggestion, verdict="accept")
    assert daemon.next_run()["cause"] == {"kind": "verdict", "suggestion": suggestion, "accepted": True}
    assert suggestion not in http.get(url).text


def test_curl_and_openssl_do_both_directions(hub, scripted, tmp_path):
    body = tmp_path / "body.json"
    scripted.answers = [(200, {})]
    hub.declare(callback=scripted.url)
    body.write_text(json.dumps(COMMENT | {"type": "comment"}, ensure_ascii=False, indent=2) + "\n")
    assert json.loads(run([SDK / "curl/send", body], hub.env).stdout)["wakes"][0]["outcome"] == "queued"

    # After a rotation, callbacks carry two signatures.
    hub.owner("POST", "platforms/app/rotate", {})
    daemon = hub.daemon()
    daemon.finish(daemon.next_run(), "Fixed: 退款")
    callback = eventually(lambda: scripted.requests)[0]
    delivery, timestamp, signatures = (
        callback.headers[f"webhook-{it}"] for it in ["id", "timestamp", "signature"]
    )

    def verify(content, at=timestamp):
        body.write_bytes(content)
        done = run([SDK / "curl/verify", delivery, at, signatures, body], hub.env, check=False)
        return done.returncode, done.stderr.strip()

    assert verify(callback.body) == (0, "")
    assert verify(callback.body + b"\n") == (1, "no signature matches")
    assert verify(callback.body, at="1000") == (1, "the timestamp is more than 5 minutes off")
    assert verify(callback.body, at="1+1") == (1, "the timestamp is malformed")

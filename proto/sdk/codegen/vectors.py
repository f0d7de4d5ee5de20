"""Prints the test vectors. Every digest comes from openssl, so that none depends on an SDK."""

import base64
import json
import subprocess
from typing import Any

NOW = 1_800_000_000
SECRET, OTHER_SECRET, SHORT_SECRET = (
    "whsec_" + base64.b64encode(key).decode()
    for key in [bytes(range(32)), b"\xfb\xff" * 16, bytes(range(24))]
)
ABOUT = (
    "Written by proto/sdk/generate, with digests from openssl. Bodies are signed as UTF-8. A receiver with "
    "`secret`, whose clock says `now`, answers each of `callbacks` with its `status`. `handled_as` is the "
    "type that its handler gets, `unknown` for a signed body of no known type, and null for a refusal."
)


def sha256(text: str, *options: str) -> bytes:
    return subprocess.check_output(["openssl", "dgst", "-sha256", "-binary", *options], input=text.encode())


def sign(secret: str, message_id: str, timestamp: int, body: str) -> str:
    key = base64.b64decode(secret.removeprefix("whsec_")).hex()
    digest = sha256(f"{message_id}.{timestamp}.{body}", "-mac", "HMAC", "-macopt", f"hexkey:{key}")
    return "v1," + base64.b64encode(digest).decode()


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def callback(callback_type: str, **fields: object) -> str:
    return compact({"type": callback_type, **fields, "id": "dlv_1", "thread": "issue:42", "agent": "claude"})


REPLY = callback("reply", text='Fixed: 退款 🎉\n"done"', in_reply_to="c-1", run="run_1")
EVENT = compact({"type": "comment", "thread": "issue:42", "author": {"id": 7}, "text": "@claude hi"})


def case(
    name: str,
    handled_as: str | None,
    body: str = REPLY,
    *,
    status: int | None = None,
    at: int = NOW,
    **changed_headers: str | None,
) -> dict[str, Any]:
    values = {"id": "dlv_1", "timestamp": str(at), "signature": sign(SECRET, "dlv_1", at, body)}
    return {
        "name": name,
        "headers": {f"webhook-{key}": value for key, value in (values | changed_headers).items() if value},
        "body": body,
        "status": status or (200 if handled_as else 401),
        "handled_as": handled_as,
    }


def callbacks() -> list[dict[str, Any]]:
    right, foreign = (sign(secret, "dlv_1", NOW, REPLY) for secret in [SECRET, OTHER_SECRET])
    fields_by_type: dict[str, dict[str, object]] = {
        "status": {"value": "in_review"},
        "activity": {"kind": "action", "text": "cargo test"},
        "attachment": {"name": "a.txt", "media_type": "text/plain", "data": "aGk="},
        "suggestion": {"text": "Close it?", "data": {"close": True}},
        "custom": {"name": "label", "input": {"name": "bug"}},
        "history": {"after": "c-1", "max_bytes": 65536},
        "webhook": {
            "event": "evt_1",
            "source": "ci",
            "rule": "red",
            "key": "k",
            "trigger": {"type": "trigger", "kind": "check.failed"},
        },
    }
    return [
        case("reply", "reply"),
        *(case(name, name, callback(name, **fields)) for name, fields in fields_by_type.items()),
        case("unknown field", "reply", callback("reply", text="Hi.", mood="glad")),
        case("white space", "reply", json.dumps(json.loads(REPLY), indent=1) + "\n"),
        case("two signatures, as in a rotation", "reply", signature=f"{foreign} {right}"),
        case("beside a signature of another version", "reply", signature=f"v9,AAAA {right}"),
        case("five minutes old", "reply", at=NOW - 300),
        case("five minutes ahead", "reply", at=NOW + 300),
        case("unknown type", "unknown", callback("reaction", emoji="+1")),
        case("a rule's own body", "unknown", compact({"text": "Refund tests"})),
        case("a rule's own body with a known type", "unknown", compact({"type": "status", "value": "red"})),
        case("a rule's own body that is no object", "unknown", compact(["red"])),
        case("an event sent back as a callback", "unknown", EVENT),
        case("not JSON", None, "Fixed.", status=400),
        case("empty body", None, "", status=400),
        case("too old", None, at=NOW - 301),
        case("too far ahead", None, at=NOW + 301),
        case("another secret", None, signature=foreign),
        case("altered body", None, REPLY.replace("Fixed", "Broke"), signature=right),
        case("added white space", None, REPLY + " ", signature=right),
        case("altered id", None, id="dlv_2"),
        case("altered timestamp", None, timestamp=str(NOW + 1)),
        case("timestamp that is no number", None, timestamp="soon"),
        case("another version", None, signature=right.replace("v1,", "v9,")),
        case("no version", None, signature=right.removeprefix("v1,")),
        case("cut signature", None, signature=right[:-8]),
        case("signature that is not base64", None, signature="v1,!"),
        case("no signature", None, signature=None),
        case("no id", None, id=None),
        case("no timestamp", None, timestamp=None),
    ]


def main() -> None:
    secrets = [SECRET, OTHER_SECRET, SHORT_SECRET]
    vectors = {
        "about": ABOUT,
        "secret": SECRET,
        "now": NOW,
        "key_ids": [{"secret": secret, "key_id": sha256(secret).hex()[:16]} for secret in secrets],
        "invalid_secrets": ["", "whsec_", "whsec_not base64!", "aho_AAECAwQF", SECRET.removeprefix("whsec_")],
        "signatures": [
            {
                "secret": secret,
                "id": "msg_1",
                "timestamp": NOW,
                "body": body,
                "signature": sign(secret, "msg_1", NOW, body),
            }
            for secret in secrets
            for body in [EVENT, REPLY, ""]
        ],
        "callbacks": callbacks(),
    }
    print(json.dumps(vectors, indent=2))


if __name__ == "__main__":
    main()

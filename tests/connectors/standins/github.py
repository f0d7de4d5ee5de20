"""GitHub's REST API and webhooks, as its documentation gives them. It is served at the root and at `/api/v3`."""

import base64
import hashlib
import hmac
import json
import re
import time
import uuid
from datetime import UTC, datetime

from aiohttp import web
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from .base import ADMIN, BOTS, MEMBER, STRANGER, Base

PEOPLE = [ADMIN, MEMBER, STRANGER, *BOTS.values()]
REACTIONS = {"+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes"}
APP_ID, INSTALLATION = "4242", 77
# Ids need 64 bits.
FIRST_ID = 1 << 33


def refusal(kind, message):
    return kind(text=json.dumps({"message": message}), content_type="application/json")


def stamp(at):
    return datetime.fromtimestamp(int(at), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def decoded(part):
    return base64.urlsafe_b64decode(part + "=" * (-len(part) % 4))


def paged(request, items):
    """One page, after `since`, `sort` and `direction`."""
    query = request.query
    if "since" in query:
        since = stamp(datetime.fromisoformat(query["since"]).timestamp())
        items = [it for it in items if it["updated_at"] >= since]
    if "sort" in query:
        items = sorted(items, key=lambda it: it[f"{query['sort']}_at"], reverse=query.get("direction") != "asc")
    page, size = int(query.get("page", 1)), min(100, int(query.get("per_page", 30)))
    link = {"link": f'<{request.url.update_query(page=page + 1)}>; rel="next"'} if page * size < len(items) else {}
    return web.json_response(items[(page - 1) * size :][:size], headers=link)


class StandIn(Base):
    """A thread is an issue. A comment with `top` in its `more` is on a line, and is a review of its own."""

    kind, longest = "github", 65_536
    features = frozenset({"webhooks", "catch-up", "history", "edits"})
    reactions = ({"eyes"}, {"eyes", "rocket"}, {"eyes", "confused"})
    broadcasts = ("@acme/devs",)
    secret = "secret-of-the-webhook"

    def __init__(self):
        super().__init__()
        self.is_private, self.prefix, self.hooks, self.pulls, self.branches = True, "", [], [], {"main"}
        # By login. A number is the status with which the lookup fails.
        self.permissions = {ADMIN: "admin", MEMBER: "write"} | dict.fromkeys(BOTS.values(), "write")
        # By thread, the fields that differ from a new issue's.
        self.issues = {}
        self.app_key, self.installation_tokens = None, set()

    def connector(self):
        return {
            "kind": self.kind,
            "api_url": self.url + self.prefix,
            "accounts": {agent: {"token": self.token_of(name)} for agent, name in BOTS.items()},
            "channels": [self.channel_id("dev"), self.channel_id("other")],
            "webhook_secret": self.secret,
            "poll_secs": 1,
        }

    def make_app(self):
        """Turns the account of `claude` into an App, and gives its credentials with the key as GitHub writes it."""
        self.app_key = rsa.generate_private_key(65537, 2048)
        pem = self.app_key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        return {"id": APP_ID, "token": pem.decode()}

    def channel_id(self, name):
        return f"acme/{name}"

    def shown(self, comment):
        return re.sub(r"^<!--.*?-->\n", "", comment.text)

    def user_of(self, name):
        is_app = self.app_key and name == BOTS["claude"]
        login, kind = (f"{name}[bot]", "Bot") if is_app else (name, "User")
        return {"id": 100 + PEOPLE.index(name), "login": login, "type": kind}

    def repository_of(self, channel):
        owner = {"id": 1, "login": "acme", "type": "Organization"}
        return {"full_name": f"acme/{channel}", "private": self.is_private, "default_branch": "main", "owner": owner}

    def issue_of(self, thread):
        times = [it.at + it.edits for it in thread.comments] or [0]
        issue = {"id": FIRST_ID + thread.number, "number": thread.number, "title": "Refunds", "body": None}
        issue |= {"user": self.user_of(ADMIN), "author_association": "OWNER", "state": "open", "labels": []}
        issue |= {"created_at": stamp(min(times)), "updated_at": stamp(max(times))}
        if any("top" in it.more for it in thread.comments):
            issue["pull_request"] = {"url": f"{self.url}/repos/acme/{thread.channel}/pulls/{thread.number}"}
        return issue | self.issues.get(thread, {})

    def comment_of(self, comment):
        thread, top = comment.thread, comment.more.get("top")
        repository = f"{self.url}{self.prefix}/repos/acme/{thread.channel}"
        fields = {"id": FIRST_ID + comment.number, "body": comment.text, "user": self.user_of(comment.author)}
        fields |= {"created_at": stamp(comment.at), "updated_at": stamp(comment.at + comment.edits)}
        # It says nothing about access, so even the stranger has it.
        fields |= {"author_association": "MEMBER", "html_url": f"{self.url}/{thread.number}#{comment.number}"}
        if "top" not in comment.more:
            return fields | {"issue_url": f"{repository}/issues/{thread.number}"}
        fields |= {"path": "refund.py", "diff_hunk": "@@ -1 +1 @@\n+total = 0"}
        fields |= {"pull_request_url": f"{repository}/pulls/{thread.number}"}
        return fields | ({"in_reply_to_id": FIRST_ID + top.number} if top else {})

    def hook(self, event, body, secret=None):
        digest = hmac.new((secret or self.secret).encode(), body, hashlib.sha256).hexdigest()
        headers = {"content-type": "application/json", "x-github-event": event, "x-github-delivery": str(uuid.uuid4())}
        return headers | {"x-hub-signature-256": f"sha256={digest}"}, body

    def hook_for(self, comment, action="created", secret=None):
        is_line = "top" in comment.more
        event, parent = ("pull_request_review_comment", "pull_request") if is_line else ("issue_comment", "issue")
        payload = {"action": action, "comment": self.comment_of(comment), parent: self.issue_of(comment.thread)}
        payload |= {"repository": self.repository_of(comment.thread.channel), "sender": self.user_of(comment.author)}
        return self.hook(event, json.dumps(payload, ensure_ascii=False).encode(), secret)

    def announce(self, comment, action="created"):
        return self.hook_url and self.send_hook(*self.hook_for(comment, action))

    def forged_hooks(self, comment):
        headers, body = self.hook_for(comment)
        signature = headers.pop("x-hub-signature-256")
        return [
            self.hook_for(comment, secret="another secret"),
            (headers, body),
            (headers | {"x-hub-signature-256": "sha256="}, body),
            (headers | {"x-hub-signature-256": signature}, body + b" "),
        ]

    def rate_limited(self):
        """The primary limit, which is a 403 that only its headers tell from a refusal."""
        headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 1)}
        return web.json_response({"message": "API rate limit exceeded"}, status=403, headers=headers)

    def token(self, request):
        if not request.headers.get("user-agent"):
            raise web.HTTPForbidden(text="Please make sure your request has a User-Agent header")
        if request.headers.get("x-github-api-version", "2022-11-28") != "2022-11-28":
            raise refusal(web.HTTPBadRequest, "Unsupported 'X-GitHub-Api-Version'")
        if request.path.startswith("/api/v3/") != bool(self.prefix):
            raise refusal(web.HTTPNotFound, "Not Found")
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return token if scheme.lower() in ("bearer", "token") else ""

    def caller(self, request):
        token = self.token(request)
        if token in self.installation_tokens:
            return BOTS["claude"]
        for name in set(BOTS.values()) - self.revoked:
            if token == self.token_of(name):
                return name
        raise refusal(web.HTTPUnauthorized, "Bad credentials")

    def check_jwt(self, request):
        try:
            header, claims, signature = self.token(request).split(".")
            signed = f"{header}.{claims}".encode()
            self.app_key.public_key().verify(decoded(signature), signed, padding.PKCS1v15(), hashes.SHA256())
        except (ValueError, InvalidSignature):
            raise refusal(web.HTTPUnauthorized, "A JSON web token could not be decoded") from None
        header, claims, now = json.loads(decoded(header)), json.loads(decoded(claims)), time.time()
        is_current = claims["iat"] <= now < claims["exp"] <= now + 600
        if (header["alg"], str(claims["iss"]), is_current) != ("RS256", APP_ID, True):
            raise refusal(web.HTTPUnauthorized, "The token's claims are wrong")

    def threads_in(self, request):
        self.caller(request)
        if request.match_info["repo"] not in ("dev", "other"):
            raise refusal(web.HTTPNotFound, "Not Found")
        return [it for it in self.threads if it.channel == request.match_info["repo"]]

    def find_thread(self, request):
        for thread in self.threads_in(request):
            if str(thread.number) == request.match_info["number"]:
                return thread
        raise refusal(web.HTTPNotFound, "Not Found")

    def comments_in(self, request, on_lines):
        """Of the issue that the path names, or else of its repository."""
        threads = [self.find_thread(request)] if "number" in request.match_info else self.threads_in(request)
        return [it for it in self.comments() if it.thread in threads and ("top" in it.more) == on_lines]

    def find_comment(self, request):
        for comment in self.comments_in(request, on_lines="/pulls/" in request.path):
            if str(FIRST_ID + comment.number) == request.match_info["id"]:
                return comment
        raise refusal(web.HTTPNotFound, "Not Found")

    async def body_of(self, request):
        body = (await request.json()).get("body")
        if not body or len(body) > self.longest:
            raise refusal(web.HTTPUnprocessableEntity, "Validation Failed")
        return body

    async def post(self, request, **more):
        me, thread, body = self.caller(request), self.find_thread(request), await self.body_of(request)
        return await self.create(
            request, lambda: web.json_response(self.comment_of(self.add(thread, me, body, more=more)), status=201)
        )

    def routes(self):
        routes = [*self.account_routes(), *self.comment_routes(), *self.repository_routes()]
        return [web.route(it.method, prefix + it.path, it.handler) for prefix in ("", "/api/v3") for it in routes]

    def account_routes(self):
        routes = web.RouteTableDef()

        @routes.get("/user")
        async def me(request):
            if self.token(request) in self.installation_tokens:
                raise refusal(web.HTTPForbidden, "Resource not accessible by integration")
            return web.json_response(self.user_of(self.caller(request)))

        @routes.get("/users/{login}")
        async def user(request):
            self.caller(request)
            for found in map(self.user_of, PEOPLE):
                if found["login"] == request.match_info["login"]:
                    return web.json_response(found)
            raise refusal(web.HTTPNotFound, "Not Found")

        @routes.get("/app")
        async def app(request):
            self.check_jwt(request)
            return web.json_response({"id": int(APP_ID), "slug": BOTS["claude"]})

        @routes.get("/repos/acme/{repo}/installation")
        async def installation(request):
            self.check_jwt(request)
            return web.json_response({"id": INSTALLATION})

        @routes.post(f"/app/installations/{INSTALLATION}/access_tokens")
        async def exchange(request):
            self.check_jwt(request)
            self.installation_tokens.add(token := f"ghs_{next(self.numbers)}")
            return web.json_response({"token": token, "expires_at": stamp(time.time() + 3600)}, status=201)

        return routes

    def comment_routes(self):
        routes, repo = web.RouteTableDef(), "/repos/acme/{repo}"

        @routes.get(repo + "/issues/comments")
        @routes.get(repo + "/issues/{number:[0-9]+}/comments")
        @routes.get(repo + "/pulls/{number:[0-9]+}/comments")
        async def comments(request):
            return paged(request, [self.comment_of(it) for it in self.comments_in(request, "/pulls/" in request.path)])

        @routes.post(repo + "/issues/{number:[0-9]+}/comments")
        async def create(request):
            return await self.post(request)

        @routes.post(repo + "/pulls/{number}/comments/{id}/replies")
        async def reply(request):
            if (top := self.find_comment(request)).more["top"]:
                raise refusal(web.HTTPUnprocessableEntity, "Replies to replies are not supported")
            return await self.post(request, top=top)

        @routes.patch(repo + "/{list:issues|pulls}/comments/{id}")
        async def edit(request):
            comment = self.find_comment(request)
            comment.text, comment.edits = await self.body_of(request), comment.edits + 1
            self.loop.run_in_executor(None, self.announce, comment, "edited")
            return web.json_response(self.comment_of(comment))

        @routes.post(repo + "/{list:issues|pulls}/comments/{id}/reactions")
        async def react(request):
            if (content := (await request.json())["content"]) not in REACTIONS:
                raise refusal(web.HTTPUnprocessableEntity, "Validation Failed")
            self.find_comment(request).reactions.add(content)
            return web.json_response({"content": content}, status=201)

        @routes.get(repo + "/pulls/{number}/reviews")
        async def reviews(request):
            lines = map(self.comment_of, self.comments_in(request, on_lines=True))
            review = {"state": "COMMENTED", "body": ""}
            found = [review | {"id": it["id"], "user": it["user"], "submitted_at": it["created_at"]} for it in lines]
            return paged(request, found)

        @routes.get(repo + "/pulls/{number}/reviews/{id}/comments")
        async def lines_of_review(request):
            return paged(request, [self.comment_of(self.find_comment(request))])

        return routes

    def repository_routes(self):
        routes, repo = web.RouteTableDef(), "/repos/acme/{repo}"
        issue = repo + "/issues/{number:[0-9]+}"

        def is_admin(request):
            self.threads_in(request)
            return self.permissions[self.caller(request)] == "admin"

        def change(request, **fields):
            self.issues.setdefault(thread := self.find_thread(request), {}).update(fields)
            return self.issue_of(thread)

        @routes.get(repo)
        async def repository(request):
            permissions = {"admin": is_admin(request), "push": True, "pull": True}
            return web.json_response(self.repository_of(request.match_info["repo"]) | {"permissions": permissions})

        @routes.get("/repos/{owner}/{repo}/collaborators/{login}/permission")
        async def permission(request):
            self.caller(request)
            found = self.permissions.get(request.match_info["login"], "none" if self.is_private else "read")
            if isinstance(found, int):
                return web.json_response({"message": "It failed"}, status=found)
            return web.json_response({"permission": found, "role_name": found})

        @routes.get(repo + "/issues")
        async def issues(request):
            state, found = request.query.get("state", "open"), map(self.issue_of, self.threads_in(request))
            return paged(request, [it for it in found if state in ("all", it["state"])])

        @routes.get(issue)
        async def one_issue(request):
            return web.json_response(self.issue_of(self.find_thread(request)))

        @routes.patch(issue)
        async def set_state(request):
            if (state := (await request.json())["state"]) not in ("open", "closed"):
                raise refusal(web.HTTPUnprocessableEntity, "Validation Failed")
            return web.json_response(change(request, state=state))

        @routes.post(issue + "/labels")
        async def add_labels(request):
            old, new = change(request)["labels"], [{"name": it} for it in (await request.json())["labels"]]
            return web.json_response(change(request, labels=old + [it for it in new if it not in old])["labels"])

        @routes.delete(issue + "/labels/{name}")
        async def remove_label(request):
            old, gone = change(request)["labels"], {"name": request.match_info["name"]}
            if gone not in old:
                raise refusal(web.HTTPNotFound, "Label does not exist")
            return web.json_response(change(request, labels=[it for it in old if it != gone])["labels"])

        @routes.get(repo + "/pulls")
        async def pulls(request):
            self.threads_in(request)
            return paged(request, self.pulls)

        @routes.post(repo + "/pulls")
        async def open_pull(request):
            self.threads_in(request)
            asked, where = await request.json(), self.repository_of(request.match_info["repo"])
            ends = {end: {"ref": asked[end], "repo": where} for end in ("head", "base")}
            if {asked["head"], asked["base"]} - self.branches or any(it["head"] == ends["head"] for it in self.pulls):
                raise refusal(web.HTTPUnprocessableEntity, "Validation Failed")

            def store():
                self.pulls.append(asked | ends | {"number": next(self.numbers)})
                return web.json_response(self.pulls[-1], status=201)

            return await self.create(request, store)

        @routes.route("*", repo + "/hooks")
        @routes.delete(repo + "/hooks/{id}")
        async def hooks(request):
            if not is_admin(request):
                raise refusal(web.HTTPNotFound, "Not Found")
            if request.method == "GET":
                return paged(request, self.hooks)
            if request.method == "DELETE":
                self.hooks = [it for it in self.hooks if str(it["id"]) != request.match_info["id"]]
                return web.Response(status=204)
            hook = await request.json() | {"id": next(self.numbers)}
            if hook.get("name", "web") != "web" or any(
                it["config"]["url"] == hook["config"]["url"] for it in self.hooks
            ):
                raise refusal(web.HTTPUnprocessableEntity, "Hook already exists on this repository")
            self.hooks.append(hook)
            self.hook_url, self.secret = hook["config"]["url"], hook["config"]["secret"]
            return web.json_response(hook, status=201)

        return routes

"""A real Gitea on loopback."""

import os
import pwd
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx

from harness import PATIENCE, eventually, reserve_port

ROOT, PASSWORD = "root", "test-password-1"
CONFIG = """\
RUN_USER = {user}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {home}/gitea.db
SQLITE_TIMEOUT = {patience}000
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
DELIVER_TIMEOUT = {patience}
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
[actions]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea:
    def __init__(self, url, home):
        self.url, self.home, self.tokens = url, home, {}
        self.api = httpx.Client(
            base_url=f"{url}/api/v1", headers={"connection": "close"}, timeout=PATIENCE, trust_env=False
        )

    def is_up(self):
        with suppress(httpx.TransportError):
            return self.api.get(f"{self.url}/api/healthz").is_success

    def call(self, user, method, path, body=None, **options):
        auth = (user, self.tokens.get(user, PASSWORD))
        answer = self.api.request(method, path, json=body, auth=auth, **options)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def add_user(self, name, scopes=("all",)):
        account = {"username": name, "email": f"{name}@example.test", "password": PASSWORD}
        self.call(ROOT, "POST", "/admin/users", account | {"must_change_password": False})
        self.tokens[name] = self.call(name, "POST", f"/users/{name}/tokens", {"name": "t", "scopes": scopes})["sha1"]

    def has_given_up_on(self, words):
        """Whether the webhook with these words has failed. The API does not tell."""
        query = "SELECT 1 FROM hook_task WHERE instr(payload_content, ?) AND response_content != '' AND NOT is_succeed"
        with closing(sqlite3.connect(f"file:{self.home}/gitea.db?mode=ro", uri=True, timeout=PATIENCE)) as database:
            return database.execute(query, [words]).fetchone()


@contextmanager
def serve():
    # Gitea refuses root, and `nobody` may reach neither the checkout nor pytest's folder.
    is_root = os.geteuid() == 0
    user = pwd.getpwnam("nobody") if is_root else pwd.getpwuid(os.geteuid())
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gitea-", dir="/tmp" if is_root else None)))
        program, port = os.environ["AGENTHUB_TEST_GITEA"], stack.enter_context(reserve_port()).getsockname()[1]
        (config := home / "app.ini").write_text(
            CONFIG.format(user=user.pw_name, port=port, home=home, patience=PATIENCE)
        )
        environment = {
            "USER": user.pw_name,
            "HOME": str(home),
            "PATH": f"{Path(shutil.which('git')).parent}:{os.defpath}",
        }
        options = {"env": environment, "cwd": home, "stdin": subprocess.DEVNULL}
        if is_root:
            program = shutil.copy(program, home)
            for path in (home, config, program):
                os.chown(path, user.pw_uid, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

        command = [program, "--work-path", home, "--config", config]
        admin = ["admin", "user", "create", "--admin", "--username", ROOT, "--password", PASSWORD]
        for step in (["migrate"], [*admin, "--email", "root@example.test", "--must-change-password=false"]):
            subprocess.run([*command, *step], check=True, timeout=PATIENCE, **options)
        server = stack.enter_context(subprocess.Popen([*command, "web"], **options))
        stack.callback(server.kill)
        gitea = Gitea(f"http://127.0.0.1:{port}", home)
        eventually(lambda: server.poll() is not None or gitea.is_up(), "Gitea")
        assert server.poll() is None, "Gitea did not start"
        yield gitea

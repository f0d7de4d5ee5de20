import json
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import sync_playwright

from gitea import ROOT, serve
from harness import BIN, PATIENCE, Hub, reserve_port
from visitor import Visitor

# Chromium would otherwise look for its maker's servers.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a browser of somebody's own. Whatever went wrong in it fails the test."""
    visitors = []

    def visit(root, **options):
        visitors.append(Visitor(browser, root, **options))
        return visitors[-1]

    yield visit
    for visitor in visitors:
        visitor.context.close()
    assert [fault for visitor in visitors for fault in visitor.faults] == []


@pytest.fixture(scope="session")
def gitea():
    with serve() as gitea:
        for name in ["alice", "bob", "carol"]:
            gitea.add_user(name)
        yield gitea


def oidc_config(gitea, root):
    app = {"name": "hub", "redirect_uris": [f"{root}/console/sign-in/callback"], "confidential_client": True}
    app = gitea.call(ROOT, "POST", "/user/applications/oauth2", app)
    return {
        "CONSOLE__OIDC_ISSUER": httpx.get(f"{gitea.url}/.well-known/openid-configuration", trust_env=False).json()[
            "issuer"
        ],
        "CONSOLE__OIDC_CLIENT_ID": app["client_id"],
        "CONSOLE__OIDC_CLIENT_SECRET": app["client_secret"],
        "CONSOLE__OIDC_NAME": "Gitea",
    }


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path / "hub", CONSOLE__SIGN_INS_PER_MINUTE="1000") as hub:
        yield hub


@pytest.fixture
def owner(hub, visit):
    """Of the self-hosted `hub`, by the link that it printed."""
    return visit(hub.url).follow(link_in(hub.process.stdout))


def link_in(output):
    return next(line for line in output if b"/console/link/" in line).split()[-1].decode()


@pytest.fixture(scope="session")
def cluster(gitea):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        address = "{}:{}".format(*stack.enter_context(reserve_port()).getsockname())
        # The identity provider has to know the URL first, and the cluster keeps the one that it finds here.
        (folder / "addresses.json").write_text(json.dumps({"proxy": address}))
        config = oidc_config(gitea, f"http://{address}") | {
            "CONSOLE__SIGN_UP": "open",
            "CONSOLE__INSTANCES_PER_ACCOUNT": "2",
            "CONSOLE__RESERVED_NAMES": '["ours"]',
            "CONSOLE__OPERATORS": '["carol@example.test"]',
            "CONSOLE__SIGN_INS_PER_MINUTE": "1000",
            "PROVIDER__DEFAULT_PLAN": "standard",
        }
        counts = ["--count=hub=1", "--count=ingress=1", "--count=gateway=1", "--count=control=2"]
        process = subprocess.Popen(
            [Path(__file__).parents[2] / "deploy/local-cluster", "--dir", folder, *counts],
            env={"PATH": os.environ["PATH"], "AGENTHUB_BIN": BIN} | {f"AGENTHUB__{k}": v for k, v in config.items()},
            stdout=subprocess.PIPE,
        )
        stack.callback(process.wait, PATIENCE)
        stack.callback(process.terminate)
        link = link_in(process.stdout)
        yield json.loads((folder / "cluster.json").read_text()) | {"link": link}
        print(*(log.read_text() for log in folder.glob("logs/control*")))


@pytest.fixture
def tenant(cluster, visit):
    def tenant(user, **options):
        visitor = visit(cluster["url"], **options)
        visitor.go("/")
        return visitor.sign_in_at_gitea(user)

    return tenant

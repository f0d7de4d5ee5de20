"""A cluster with two replicas of `control`, and Gitea as its identity provider."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
from playwright.sync_api import expect

from harness import BIN, PATIENCE, Instance

AGENT = """#!/bin/sh
cat >/dev/null
echo fixed > refund.txt
echo 'The **refund** is fixed. <img src=x onerror=alert(1)> [More](javascript:alert(2))'
"""


@contextmanager
def laptop(home, line):
    """Runs the line that the console showed, in a repository, with a script for an agent."""
    (agent := home / "agent").write_text(AGENT)
    agent.chmod(0o755)
    (repository := home / "shop").mkdir()
    environment = {"HOME": str(home), "PATH": f"{Path(BIN).parent}:{os.environ['PATH']}"}
    commit = "git init -q && git -c user.name=a -c user.email=a@example.test commit -q --allow-empty -m first"
    line = line.replace(" && ", f" --command {agent} && exec ")
    daemon = subprocess.Popen(["sh", "-c", f"{commit} && {line}"], cwd=repository, env=environment)
    try:
        yield
    finally:
        daemon.terminate()
        daemon.wait(PATIENCE)


def test_from_sign_in_to_the_first_reply(tenant, tmp_path):
    alice = tenant("alice")
    alice.check_page()
    alice.submit("Create instance", name=" Shop ")
    alice.sees("Get started")
    alice.submit("Get the command", agents="helper")
    line = alice.shown_once()
    alice.check_page()
    assert line.startswith(f"agenthub connect {alice.root}/t/shop ")
    expect(alice.page.locator(".step.done")).to_have_count(0)

    with laptop(tmp_path, line):
        alice.sees("Online: laptop", "#step-daemon.done")
        alice.click("Send")
        alice.sees("@helper what does this repository do?", ".comments .own")
        reply = alice.page.locator(".comments .reply")
        expect(reply.locator(".markdown strong")).to_have_text("refund")
        expect(reply).to_contain_text("<img src=x onerror=alert(1)>")
        expect(reply.locator("img, .markdown a[href]")).to_have_count(0)
        alice.sees("An agent has answered", "#step-reply.done")
        alice.check_page()

    alice.page.reload()
    expect(reply).to_have_count(1)
    reply.get_by_role("link", name="Run").click()
    alice.sees("agenthub/helper/")
    alice.sees("A callback reached console/", "#timeline")
    alice.click("Overview", "link")
    expect(alice.page.get_by_role("img", name="Runs a day").locator("rect")).to_have_count(1)
    expect(alice.page.get_by_role("img", name="Failures a day").locator("rect")).to_have_count(0)


def test_another_tenant_and_a_viewer_are_refused_what_is_not_theirs(tenant, cluster, visit):
    alice, bob, base = tenant("alice"), tenant("bob"), "/console/i/private"
    alice.submit("Create instance", name="private")
    alice.click("Your own app A few lines with an SDK", "link")
    alice.submit("Add platform", name="tracker", callback="https://example.test/?key=hush", visibility="private")
    alice.sees("whsec_")
    changes = {
        "/daemons": {"name": "intruder", "agents": "claude"},
        "/comments": {"tab": "a", "id": "1", "text": "@claude hello"},
        "/comments/poll": {"tab": "a"},
        "/platforms/tracker/rotate": {},
        "/platforms/tracker/policy": {"kind": "role", "who": "guest", "access": "write"},
        "/rules": {"rules": "rules = []"},
        "/settings": {"hop_limit": "9"},
    }
    owners_changes = {
        "/settings/token": {},
        "/invites": {"role": "owner"},
        "/data/passphrase": {},
        "/data/export": {"passphrase": "x" * 40},
        "/data/delete": {"name": "private"},
    }

    def refusals(requests):
        return {bob.post(base + path, **fields) for path, fields in requests.items()}

    pages = [base + path for path in ["", "/platforms/tracker", "/runs", "/ledger/export", "/members", "/data"]]
    assert {bob.go(path) for path in [*pages, "/console/i/absent", "/console/provider"]} == {404}
    assert refusals(changes | owners_changes) == {404}
    assert bob.post("/console/provider/instances/private", verb="suspend") == 404
    assert visit(cluster["url"]).post(f"{base}/settings", hop_limit="9") == 303

    invitation = alice.invite(base, "viewer")
    bob.follow(invitation, "Accept as bob")
    assert bob.go(invitation) == 404
    assert bob.post(alice.invite(base, "owner")) == 409
    assert bob.go(f"{base}/platforms/tracker") == 200
    assert "hush" not in bob.page.content()
    expect(bob.page.locator("main").get_by_role("button")).to_have_count(0)
    assert refusals(changes | owners_changes) == {403}

    alice.go(f"{base}/members")
    row = alice.page.get_by_role("row").filter(has_text="bob@")
    row.get_by_role("combobox").select_option("admin")
    row.get_by_role("button", name="Save").click()
    alice.sees("Saved.")
    assert refusals(changes) == {200, 303}
    assert refusals(owners_changes) == {403}
    bob.go(f"{base}/ledger")
    bob.sees("The settings were changed (bob)")

    row.get_by_role("button", name="Remove").click()
    alice.sees("Deleted.")
    assert bob.go(base) == 404
    alice.click("Remove")
    alice.sees("An instance needs an owner")


def test_names_and_the_number_of_instances_are_limited(tenant, gitea):
    gitea.add_user("dave")
    dave = tenant("dave")
    for name, refusal in [("www", "is taken"), ("a b", "1 to 63 letters"), ("ours", "is taken")]:
        dave.submit("Create instance", name=name)
        dave.sees(refusal, "#problem")
        expect(dave.page.locator("[name=name][aria-invalid]")).to_have_value(name)
    assert [dave.post("/console", name=name) for name in ["one", "one", "two", "three"]] == [303, 303, 303, 429]

    dave.go("/console/i/two/data")
    dave.submit("Delete instance", name="one")
    dave.sees("not this instance's name")
    dave.submit("Delete instance", name="two")
    dave.sees("Deleted.")
    assert dave.go("/console/i/two") == 404
    assert dave.post("/console", name="two") == 409


def test_a_provider_manages_instances_and_cannot_open_them(tenant, cluster, visit, tmp_path):
    bob, base = tenant("bob"), "/console/provider"
    bob.submit("Create instance", name="bobs")
    bob.click("Settings", "link")
    bob.submit("Make a new owner token")
    api = Instance(f"{cluster['url']}/t/bobs", bob.shown_once(), tmp_path)
    assert tenant("carol").go(base) == 200

    provider = visit(cluster["url"]).follow(cluster["link"])
    assert provider.go("/console/i/bobs") == 404
    provider.go(f"{base}/plans")
    provider.submit("Add plan", name="tiny")
    provider.submit("Save", daemons="1", agents="")
    provider.sees("Saved.")
    provider.go(base)
    provider.submit("Find", find="Bobs")
    expect(provider.page.locator("tbody tr")).to_have_count(1)
    provider.click("bobs", "link")
    provider.submit("Change plan", plan="tiny")
    provider.sees("standard → tiny")
    api.call("PUT", "/daemons/one", {"agents": ["claude"]})
    bob.go("/console/i/bobs/usage")
    bob.sees("Daemons1 / 1")

    provider.click("Suspend")
    provider.sees("instance suspended")
    assert api.api.get("/daemons").status_code == 403
    bob.go("/console/i/bobs")
    bob.sees("This instance is suspended")
    provider.click("Resume")
    provider.sees("instance resumed")
    assert api.api.get("/daemons").is_success

    provider.go(base)
    provider.click("Invite a tenant")
    invitation = provider.shown_once()
    provider.click("Revoke")
    provider.sees("Deleted.")
    assert provider.go(invitation) == 404

    for path in ["", "/instances/bobs", "/plans", "/plans/tiny", "/usage", "/audit", "/health"]:
        assert provider.go(base + path) == 200
        provider.check_page()
    provider.sees("Gateways alivehealthy1")
    assert provider.context.request.get(f"{base}/usage.csv").text().startswith("day,instance,")


def test_the_console_is_only_at_the_root(cluster):
    for path, status in [("/console/sign-in", 200), ("/t/shop/console/sign-in", 404), ("/t/shop/", 404)]:
        assert httpx.get(cluster["url"] + path, trust_env=False).status_code == status

"""Links, sessions, cookies and sign-up, on a self-hosted hub."""

import re

import httpx
import pytest

from conftest import link_in, oidc_config
from harness import Hub, reserve_port

BASE = "/console/i/default"


def test_a_link_works_once_and_its_session_ends_with_the_token(hub, visit):
    link, first = link_in(hub.process.stdout), visit(hub.url)
    assert first.go(link) == 200, "looking at it must not use it up"
    first.check_page()
    first.follow(link).sees("Get started")
    assert visit(hub.url).go(link) == 404

    second = visit(hub.url).follow(hub.run_cli("console").split()[0])
    second.click("Account", "link")
    second.click("Sign out")
    second.sees("Open a one-time link")
    assert first.go(f"{BASE}/runs") == 200 and first.page.url.endswith("/runs")
    invitation = first.invite(BASE, "owner")
    hub.call("POST", "/owner/rotate", {"overlap_secs": 0})
    assert second.go(invitation) == 404
    first.go(f"{BASE}/runs")
    first.sees("Open a one-time link")
    first.check_page()


def test_an_invited_person_needs_no_identity_provider(hub, owner, visit):
    revoked = owner.invite(BASE, "owner")
    owner.click("Revoke")
    owner.sees("Deleted.")
    assert visit(hub.url).go(revoked) == 404

    erin = visit(hub.url).follow(owner.invite(BASE, "owner"), "Accept", name="Erin <b>")
    erin.go(hub.run_cli("console").split()[0])
    erin.click("Erin <b>", "link")
    erin.click("Make a sign-in link")
    phone = visit(hub.url).follow(erin.shown_once())
    hers = phone.invite(BASE, "owner")
    erin.click("Sign out on every device")
    erin.sees("Sign in")
    phone.go(f"{BASE}/members")
    phone.sees("Open a one-time link")

    owner.go(f"{BASE}/members")
    owner.click("Remove")
    owner.sees("No members yet")
    assert erin.go(hers) == 404, "a removed owner's invitation would let them back in"


def test_cookies_are_for_this_host_alone_and_other_sites_cannot_post(hub):
    browser = httpx.Client(base_url=hub.url, headers={"x-forwarded-proto": "https"}, trust_env=False)
    cookie = browser.post(link_in(hub.process.stdout)).headers["set-cookie"]
    assert re.fullmatch(r"__Host-\S+=ahc_\S+; HttpOnly; SameSite=Lax; Secure; Path=/; Max-Age=\d+", cookie)
    browser.headers["cookie"] = cookie.split(";")[0]

    for headers in [{"sec-fetch-site": "same-site"}, {"sec-fetch-site": "cross-site"}, {"origin": "http://evil.test"}]:
        assert browser.post(f"{BASE}/settings", data={"hop_limit": 9}, headers=headers).status_code == 403
    assert hub.call("GET", "/settings")["hop_limit"] == 3
    answer = browser.post(f"{BASE}/settings", data={"hop_limit": 9}, headers={"sec-fetch-site": "same-origin"})
    assert hub.call("GET", "/settings")["hop_limit"] == 9
    assert "default-src 'none'" in answer.headers["content-security-policy"]
    assert browser.get("/v1/settings").status_code == 401, "the API takes no cookie"


def test_sign_ins_are_limited_by_address(tmp_path):
    with Hub(tmp_path / "hub", CONSOLE__SIGN_INS_PER_MINUTE="1") as hub:

        def guess(address):
            return httpx.post(f"{hub.url}/console/link/ahc_x", headers={"x-forwarded-for": address}, trust_env=False)

        assert [guess(f"192.0.2.{n}").status_code for n in [1, 1, 2]] == [404, 429, 404]


@pytest.fixture
def with_oidc(gitea, tmp_path):
    """A hub on a port that is chosen first, since the identity provider must know its URL."""

    def start(**config):
        with reserve_port() as held:
            address = "{}:{}".format(*held.getsockname())
            return Hub(tmp_path / "hub", port=held.dup(), **oidc_config(gitea, f"http://{address}"), **config)

    return start


def test_by_default_only_the_invited_can_sign_up(with_oidc, visit):
    with with_oidc() as hub:
        owner, stranger, guest = visit(hub.url).follow(link_in(hub.process.stdout)), visit(hub.url), visit(hub.url)
        stranger.go("/")
        stranger.check_page()
        stranger.sign_in_at_gitea("alice").sees("takes an invitation")
        assert stranger.go(stranger.page.url.replace("state=", "state=x")) == 403

        guest.go(owner.invite(BASE, "admin"))
        guest.sign_in_at_gitea("bob").click("Accept as bob")
        guest.sees("Get started")
        assert guest.post("/console/account/link") == 404


def test_a_domain_keeps_out_even_the_invited(with_oidc, visit, gitea):
    gitea.add_user("frank")
    change = {"login_name": "frank", "source_id": 0, "email": "frank@ours.test"}
    gitea.call("root", "PATCH", "/admin/users/frank", change)
    with with_oidc(CONSOLE__SIGN_UP="domain", CONSOLE__DOMAINS='["ours.test"]') as hub:
        owner, outsider, frank = visit(hub.url).follow(link_in(hub.process.stdout)), visit(hub.url), visit(hub.url)
        outsider.go(owner.invite(BASE, "admin"))
        outsider.sign_in_at_gitea("alice").sees("one of the provider's domains")
        frank.go("/")
        frank.sign_in_at_gitea("frank").sees("not a member of any instance")
        assert frank.go(BASE) == 404

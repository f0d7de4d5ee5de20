"""One person's browser."""

import re
from pathlib import Path

from playwright.sync_api import expect

from gitea import PASSWORD
from harness import PATIENCE

AXE = (Path(__file__).parent / "node_modules/axe-core/axe.min.js").read_text()
SERIOUS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter((it) => ["serious", "critical"].includes(it.impact))
    .map((it) => `${it.id}: ${it.nodes[0].html}`)"""

expect.set_options(timeout=PATIENCE * 1000)


class Visitor:
    def __init__(self, browser, root, **options):
        self.root, self.faults = root, []
        self.context = browser.new_context(base_url=root, **{"locale": "en-US", **options})
        self.context.set_default_timeout(PATIENCE * 1000)
        self.page = page = self.context.new_page()
        page.on("dialog", lambda it: it.accept() if it.type == "confirm" else self.faults.append(it.message))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", lambda it: "Content Security Policy" in it.text and self.faults.append(it.text))
        page.on("response", lambda it: it.status == 500 and self.faults.append(f"500 for {it.url}"))

    def go(self, path):
        return self.page.goto(path).status

    def click(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).first.click()

    def submit(self, button, **fields):
        """Fills in the form that has this button, by the names of its fields."""
        button = self.page.get_by_role("button", name=button, exact=True).first
        form = button.locator("xpath=ancestor::form")
        for name, value in fields.items():
            field = form.locator(f"[name={name}]")
            if isinstance(value, bool):
                field.set_checked(value)
            elif field.evaluate("it => it.tagName") == "SELECT":
                field.select_option(value)
            else:
                field.fill(value)
        button.click()

    def sees(self, text, within="main"):
        expect(self.page.locator(within)).to_contain_text(text)

    def shown_once(self):
        return self.page.locator("#result .copy code").first.inner_text()

    def post(self, path, **fields):
        """Without a page, as somebody would who is shown no button."""
        return self.context.request.post(path, form=fields, max_redirects=0).status

    def follow(self, link, button="Continue", **fields):
        self.go(link)
        self.submit(button, **fields)
        self.page.wait_for_url(lambda url: "/link/" not in url)
        return self

    def sign_in_at_gitea(self, user):
        """From a page that offers it, until the browser is back."""
        self.click("Continue with Gitea", "link")
        self.page.fill("#user_name", user)
        self.page.fill("#password", PASSWORD)
        self.page.press("#password", "Enter")
        consent, back = self.page.locator("#authorize-app"), self.page.locator("a.brand")
        consent.or_(back).wait_for()
        if consent.is_visible():
            consent.click()
        self.page.wait_for_url(re.compile(re.escape(self.root)))
        return self

    def invite(self, base, role):
        self.go(f"{base}/members")
        self.submit("Make an invitation", role=role)
        return self.shown_once()

    def check_page(self):
        self.page.evaluate(AXE)
        assert self.page.evaluate(SERIOUS) == [], self.page.url
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), self.page.url

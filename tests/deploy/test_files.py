"""The systemd unit and the release workflow."""

import re
import shlex

from harness import BIN, ROOT, eventually, fetch, run

UNIT = (ROOT / "deploy/agenthub.service").read_text().replace("/usr/local/bin/agenthub", BIN)


def test_systemd_accepts_the_unit_and_finds_it_confined(tmp_path):
    unit = tmp_path / "agenthub.service"
    unit.write_text(UNIT)
    # It only warns of a misspelt key.
    assert unit.name not in run("sh", "-c", 'systemd-analyze verify "$0" 2>&1', unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_the_units_command_serves_and_stops_cleanly(host):
    address = f"127.0.0.1:{host.port('hub')}"
    (host.home / "hub.toml").write_text(f'server.listen = "{address}"')
    command = re.search(r"(?m)^ExecStart=(.*)", UNIT)[1]
    hub = host.start(*shlex.split(re.sub(r" /(etc|var/lib)/agenthub", " .", command)))
    eventually(lambda: fetch(f"http://{address}/readyz"), "the hub")
    hub.terminate()
    assert hub.wait() == 0


def test_actionlint_accepts_the_workflow():
    run("actionlint", ROOT / ".github/workflows/release.yml")

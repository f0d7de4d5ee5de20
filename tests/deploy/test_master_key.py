"""Rotating the master key, and refusing to run without the right one."""

import json
import os
import re
import signal

import pytest

from harness import BIN, Cluster, Instance, eventually, fetch, new_database, new_key, sql, stop

WRONG = "master key"


def restart_with(cluster, names, key, old=None):
    """One at a time, each with the keys written to its config."""

    def find(name):
        return next((it for it in cluster.manifest()["processes"] if it["name"] == name), None)

    for name in names:
        config, before = cluster.folder / f"config/{name}.toml", find(name)
        keys = f'master_key = "{key}"\n' + (f'old_master_key = "{old}"\n' if old else "")
        config.write_text(re.sub(r"(?m)(^(old_)?master_key = .*\n)+", keys, config.read_text()))
        os.kill(before["pid"], signal.SIGTERM)
        eventually(lambda name=name, before=before: find(name) not in (None, before), f"a new {name}")
        eventually(lambda before=before: fetch(f"http://{before['metrics']}/readyz"), f"{name} to be ready")


def test_a_serving_cluster_changes_its_key_despite_an_interruption(host):
    old, new, database = new_key(), new_key(), new_database()
    cluster = Cluster(host, database, old, hubs=2)
    config = cluster.folder / "config/control-1.toml"
    rotate = ["rotate-master-key", "--json", "--config", config]
    url = {"AGENTHUB__DATABASE__URL": database}

    def refusal(role, key):
        keys = {"AGENTHUB__DATABASE__MASTER_KEY": key} if key else {}
        return host.agenthub("serve", "--roles", role, status=1, **url, **keys)

    alice = cluster.create(host, "alice")
    alice.comment("before")
    # More than one batch of 200, so that the interruption leaves some under each key.
    for number in range(201):
        cluster.call("POST", "/provider/v1/instances", {"name": f"idle-{number}"})
    for role in ["hub", "control"]:
        assert WRONG in refusal(role, new)
        assert "needs `database.master_key`" in refusal(role, None)

    # The hubs do not have the new key yet, and must be able to read what `control` creates.
    restart_with(cluster, ["control-1"], new, old)
    bob = cluster.create(host, "bob")
    bob.comment("between")
    restart_with(cluster, ["hub-1", "hub-2"], new, old)

    lock = "BEGIN; SELECT 1 FROM instances WHERE name LIKE 'idle-%' ORDER BY id DESC LIMIT 1 FOR UPDATE;"
    obstacle = host.start("psql", "--no-psqlrc", database)
    obstacle.stdin.write(f"{lock} SET application_name = obstacle;\n".encode())
    obstacle.stdin.flush()
    sessions = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND"
    eventually(lambda: sql(database, f"{sessions} application_name = 'obstacle'"), "the lock")
    rotation = host.start(BIN, *rotate, **url, PGAPPNAME="rotation")
    is_waiting = f"{sessions} application_name = 'rotation' AND wait_event = 'transactionid'"
    eventually(lambda: sql(database, is_waiting) or rotation.poll(), "the rotation to wait, or to give that up")
    stop(rotation)
    stop(obstacle)
    assert WRONG in refusal("hub", old)
    assert WRONG in refusal("hub", new)
    alice.comment("during")
    carol = cluster.create(host, "carol")

    assert 0 < json.loads(host.agenthub(*rotate, **url))["rewrapped"] < 200
    assert json.loads(host.agenthub(*rotate, **url))["rewrapped"] == 0
    assert WRONG in refusal("hub", old)
    restart_with(cluster, ["hub-1", "hub-2", "control-1"], new)
    carol.comment("after")
    for instance, words in [(alice, ["before", "during"]), (bob, ["between"]), (carol, ["after"])]:
        instance.work()
        instance.answers(*words)


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_self_hosted_hub_changes_its_key_file(host, interrupted):
    data, address = host.home / "data", f"127.0.0.1:{host.port('hub')}"
    serve, rotate = ["serve", "--listen", address, "--data", data], ["rotate-master-key", "--data", data]
    key = data / "master-key"

    def start():
        hub = host.start(BIN, *serve)
        eventually(lambda: fetch(f"http://{address}/readyz"), "the hub")
        return hub

    hub = start()
    instance = Instance(host, f"http://{address}", (data / "owner-token").read_text().strip())
    instance.comment("before")
    old = key.read_text()
    assert "stop the hub first" in host.agenthub(*rotate, status=1)
    stop(hub)

    if interrupted:  # With both keys on the disk, and the database under the old one.
        key.rename(data / "old-master-key")
        key.write_text(new_key())
        hub = start()
        assert instance.comment("before")["duplicate"]
        stop(hub)
    host.agenthub(*rotate)
    new = key.read_text()
    assert not (data / "old-master-key").exists()

    key.write_text(old)
    assert WRONG in host.agenthub(*serve, status=1)
    assert WRONG in host.agenthub(*rotate, status=1)
    assert key.read_text() == old
    key.unlink()
    assert WRONG in host.agenthub(*serve, status=1)
    assert not key.exists()

    key.write_text(new)
    start()
    instance.work()
    instance.answers("before")

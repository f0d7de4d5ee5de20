"""Backup and restore, by the very commands in docs/operations.md."""

import os
import re

from harness import ROOT, Cluster, eventually, new_database, new_key, run, stop


def follow_the_docs(program, database, folder):
    docs = (ROOT / "docs/operations.md").read_text()
    [line] = re.findall(rf"^ *{program} .*", docs, re.MULTILINE)
    run("sh", "-c", line, cwd=folder, env={"PATH": os.environ["PATH"], "DATABASE_URL": database})


def test_a_dump_restored_beside_empty_nats_and_redis_resumes_waiting_runs(host):
    key, lost, restored = new_key(), new_database(), new_database()
    cluster = Cluster(host, lost, key)
    alice = cluster.create(host, "alice")
    daemon = alice.work()
    runs = {"undelivered": alice.comment("undelivered")["wakes"][0]["run"]}
    eventually(lambda: alice.call("GET", f"/v1/runs/{runs['undelivered']}")["state"] == "completed", "a result")
    stop(daemon)
    eventually(lambda: not alice.call("GET", "/v1/daemons/laptop")["online"], "the daemon to be missed")
    runs |= {word: alice.comment(word)["wakes"][0]["run"] for word in ["first", "second"]}
    follow_the_docs("pg_dump", lost, host.home)
    alice.comment("later")
    stop(cluster.process)

    follow_the_docs("pg_restore", restored, host.home)
    alice.url = f"{Cluster(host, restored, key).url}/t/alice"
    assert alice.comment("first")["duplicate"]
    alice.work()
    assert alice.answers(*runs) == runs
    # What came after the dump is unknown, so its platform can send it again.
    assert not alice.comment("later")["duplicate"]
    alice.answers("later")
    host.agenthub("ledger", "verify", AGENTHUB_URL=alice.url, AGENTHUB_TOKEN=alice.token)

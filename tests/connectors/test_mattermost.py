import json
import os
import signal
import subprocess

import httpx
import pytest

from conftest import Stage
from harness import BIN, HERE, Daemon, Instance, eventually, node
from standins.base import ADMIN, BOTS, MEMBER


@pytest.fixture
def kind():
    return "mattermost"


def test_the_official_client_works_against_the_stand_in(site):
    root = site.say(thread := site.thread(), MEMBER, "Hello.")
    seen = node("mattermost.js", site.url, site.token_of(BOTS["claude"]), f"p{root.number}")
    assert seen == {"me": BOTS["claude"], "announced": "Draft.", "thread": ["Hello.", "Final."], "channel": 2}
    assert (site.answers(thread), root.reactions) == (["Final."], {"eyes"})


def test_two_accounts_take_commands_in_one_thread_and_neither_wakes_the_other(stage, site):
    thread = site.thread()
    site.say(thread, MEMBER, "@hermes-agent /ssh status")
    site.say(thread, MEMBER, "@codex /help")
    command = stage.daemon.next_run()
    assert (command["agent"], command["cause"]["name"], command["messages"][0]["text"]) == ("claude", "ssh", "status")
    stage.daemon.finish(command, "Connected. Ask @codex.", resume="hermes")
    eventually(lambda: site.answers(thread, "codex") and site.answers(thread))
    assert "/stop" in site.answers(thread, "codex")[0]

    sessions = [stage.start_run(thread, agent=agent)["session"].get("resume") for agent in ("claude", "codex")]
    assert (sessions, len(stage.hub.runs())) == (["hermes", None], 3)


def test_an_agent_answers_to_its_own_name_too_and_in_chinese(stage, site):
    site.say(site.thread(), MEMBER, "请@claude看一下")
    assert stage.daemon.next_run()["messages"][0]["text"] == "请@claude看一下"


def test_a_silently_dead_socket_is_replaced_and_a_long_gap_is_read(bare, site):
    stage = bare.put({"poll_secs": 1})
    for socket in site.sockets:
        socket.is_dead = True
    thread = site.thread()
    site.add(thread, MEMBER, "@claude unheard")
    for number in range(450):
        site.add(site.thread(), MEMBER, f"chatter {number}")
    assert stage.daemon.next_run()["messages"][0]["text"] == "@claude unheard"


def test_a_gap_in_the_sequence_is_read_over_rest(stage, site):
    site.add(site.thread(), MEMBER, "@claude dropped")
    for socket in site.sockets:
        next(socket.seq)
    site.say(site.thread(), MEMBER, "chatter")
    assert stage.daemon.next_run()["messages"][0]["text"] == "@claude dropped"


def test_neither_a_webhook_nor_an_unlisted_user_has_authority(bare, site):
    stage = bare.put({"users": [f"@{ADMIN}"]})
    stage.ask(site.thread(), author=ADMIN, more={"from_webhook": "true"})
    stage.ask(site.thread(), author=MEMBER)
    stage.start_run(site.thread(), author=ADMIN)
    eventually(lambda: len(stage.hub.ledger("wake.refused")) == 2)
    assert len(stage.hub.runs()) == 1


def test_an_edit_rewords_a_waiting_run_and_a_deletion_withdraws_it(stage, site):
    stage.daemon.close()
    eventually(lambda: not stage.hub.call("GET", "/daemons/laptop")["online"])
    edited, deleted = stage.ask(site.thread(), "typo"), stage.ask(site.thread())
    edited.text, edited.edits = "@claude fixed", 1
    site.announce(edited, "post_edited")
    site.announce(deleted, "post_deleted")
    eventually(lambda: stage.hub.ledger("comment.reworded") and stage.hub.ledger("run.cancelled"))
    assert stage.daemon.connect().next_run()["messages"][0]["text"] == "@claude fixed"


def test_a_private_channel_shares_no_history_under_user_scope(stage, site):
    stage.hub.call("PUT", "/agents/claude", {"scope": "user"})
    handles = []
    for channel in ("secret", "dev", "other"):
        run = stage.start_run(site.thread(channel=channel))
        handles.append(run["session"].get("resume"))
        stage.daemon.finish(run, "Done.", resume=channel)
    assert handles == [None, None, "dev"]


def test_in_a_cluster_one_courier_holds_each_socket_and_another_takes_over(site, tmp_path):
    roles = [f"--count={role}=1" for role in ("ingress", "gateway", "hub")]
    command = [HERE / "../../deploy/local-cluster", "--dir", tmp_path, *roles, "--count=courier=2"]
    script = subprocess.Popen(
        command, env={"AGENTHUB_BIN": BIN, "PATH": os.environ["PATH"]}, stdout=subprocess.PIPE, text=True
    )
    try:
        url = script.stdout.readline().split()[-1]
        manifest = json.loads((tmp_path / "cluster.json").read_text())
        headers = {"authorization": f"Bearer {manifest['provider_token']}"}
        made = httpx.post(
            f"{url}/provider/v1/instances", json={"name": "alice"}, headers=headers, trust_env=False
        ).json()
        hub = Instance(made["url"], made["owner_token"], tmp_path)
        stage = Stage(hub, site, Daemon(hub).connect()).put()
        stage.answer(stage.start_run(thread := site.thread()), "First.")
        assert len(site.sockets) == 2

        # Either may be the holder. The first is back before the second goes.
        (tmp_path / "hold").mkdir(exist_ok=True)
        for courier in (it for it in manifest["processes"] if it["role"] == "courier"):
            (held_down := tmp_path / "hold" / courier["name"]).touch()
            os.kill(courier["pid"], signal.SIGKILL)
            stage.answer(stage.start_run(thread), courier["name"])
            held_down.unlink()
        eventually(lambda: len(site.sockets) == 2)
        assert site.opened > 2
        assert site.answers(thread) == ["First.", "courier-1", "courier-2"]
    finally:
        script.terminate()
        script.communicate()

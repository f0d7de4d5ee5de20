"""What the rendered pods do when their commands run."""

import json
import re
import secrets
import socket

import pytest

from kubernetes import PATIENCE, fetch, run
from node import POSTGRES, Node, database

ROLES = ["hub", "ingress", "gateway", "courier", "control"]
HOST = "hub.example.test:8080"
HURRY = "--rate,200,--jobs,8,--patience,120s"
# Events, daemons, callbacks and the owner's API, for the ways in that do not get the whole suite.
SAMPLE = f"{HURRY},--only=G1,--only=E1,--only=D1,--only=C1,--only=O1"


def passes(node):
    status, report = node.finish("test")
    assert status == 0, report
    return re.findall(r"^pass +(\w+)", report, re.MULTILINE)


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path) as node:
        yield node


@pytest.fixture(scope="module")
def cluster(prepare, tmp_path_factory):
    """The default profile behind its Ingress, after a whole `helm test`."""
    with Node(tmp_path_factory.mktemp("cluster")) as node:
        nats, redis, password = node.host("nats"), node.host("redis"), secrets.token_hex()
        database("provider", password, "production")
        node.start("nats", ["nats-server", "-js", "-sd", "nats", "-a", nats, "--user", "hub", "--pass", password])
        node.start("redis", ["redis-server", "--bind", redis, "--save", "", "--requirepass", password])
        node.release = prepare(
            "production",
            postgres={"url": f"postgres://provider:{password}@{POSTGRES}/production"},
            redis={"url": f"redis://:{password}@{redis}"},
            nats={"user": "hub", "password": password},
        )
        node.resolve = f"--resolve,{node.host('nginx')}"
        node.release.values += [
            f"--set=publicUrl=http://{HOST},nats.urls={{nats://{nats}:4222}},config.courier.allow={{127.0.0.0/8}}",
            f"--set=test.args={{{node.resolve},{HURRY}}},config.provider.delete_grace_secs=2592000",
        ]
        node.release.deploy()
        node.roll_out(*ROLES)
        for backend in "nats", "redis":
            node.until(lambda it=backend: re.search(rf'backend="{it}".*}} 1', metrics(node, "hub")), backend)
        node.serve_ingress()
        node.passed = passes(node)
        node.metrics = "".join(metrics(node, role) for role in ROLES)
        yield node


def metrics(node, role):
    return fetch(f"http://{node.host(role)}:9464/metrics")[1]


def public(node, path, host=HOST, **request):
    return fetch(f"http://{node.host('nginx')}:8080{path}", headers={"host": host}, **request)


def test_the_default_profile_conforms_through_its_ingress(cluster):
    assert {"G1", "D19", "C8"} <= set(cluster.passed)
    assert 'via="queue"' in cluster.metrics


def test_the_ingress_passes_webhooks_and_large_bodies(cluster):
    public(cluster, "/t/helm-test/v1/hooks/chat", data=b"{}")
    assert 'route="/v1/hooks/{name}"' in metrics(cluster, "ingress")
    # nginx refuses by the length alone, before any of the body is sent.
    with socket.create_connection((cluster.host("nginx"), 8080), PATIENCE) as link:
        head = f"POST /t/a/v1/transfer/write HTTP/1.1\r\nhost: {HOST}\r\ncontent-length: {8 << 20}\r\n"
        link.sendall(f"{head}expect: 100-continue\r\n\r\n".encode())
        assert link.recv(100).startswith(b"HTTP/1.1 100")


def test_the_notes_lead_to_the_console(cluster):
    for words in "provider console", "provider invite":
        assert public(cluster, cluster.follow_notes(words).strip().removeprefix(f"http://{HOST}"))[0] == 200


def test_the_master_key_is_checked_and_rotates(cluster):
    release = cluster.release
    # The last `helm test` also shows that subdomains are routed, and that it can be repeated.
    release.values += [f"--set=config.server.instance_urls=subdomain,test.args={{{cluster.resolve},{SAMPLE}}}"]

    def is_refused(*settings):
        release.deploy(*settings)
        for role in "hub", "control":
            status, log = cluster.finish(role)
            assert status != 0 and "master key" in log, log

    is_refused("masterKey.generation=2")
    release.deploy("masterKey.generation=2", "masterKey.oldSecret=agenthub-master-key-1")
    cluster.roll_out("hub", "control")
    assert "new master key: 1." in cluster.follow_notes("rotate-master-key")
    is_refused("masterKey.generation=1")
    release.deploy("masterKey.generation=2")
    cluster.roll_out(*ROLES)
    assert len(passes(cluster)) == 5


def test_the_evaluation_profile_works_through_its_router(prepare, node):
    node.release = prepare("evaluation")
    node.release.deploy(f"test.args={{{SAMPLE}}}")
    _, image, _ = node.prepare("postgres")
    database(image["POSTGRES_USER"], image["POSTGRES_PASSWORD"], image["POSTGRES_DB"])
    node.roll_out(*(node.release.all("Deployment").keys() - {"postgres"}))
    node.until(lambda: len(re.findall(r"agenthub_backend_up{.*} 1", metrics(node, "hub"))) == 2, "NATS and Redis")
    assert len(passes(node)) == 5


def test_the_self_hosted_profile_works_and_checks_its_master_key(prepare, node):
    node.release = prepare("self-hosted")
    node.release.deploy(f"test.args={{{SAMPLE}}}")
    node.roll_out("server")
    assert len(passes(node)) == 5
    assert node.follow_notes("console").startswith("http://localhost:7420/console")
    node.release.deploy("masterKey.generation=2")
    status, log = node.finish("server")
    assert status != 0 and "master key" in log, log


def test_every_metric_and_label_that_is_watched_is_exported(cluster, with_options, tmp_path):
    [rules] = with_options.all("PrometheusRule").values()
    [dashboard] = with_options.all("ConfigMap")["dashboard"]["data"].values()
    queries = [it["expr"] for panel in json.loads(dashboard)["panels"] for it in panel["targets"]]
    queries = [it.replace("$__rate_interval", "1m") for it in queries]
    groups = [*rules["spec"]["groups"], {"name": "panels", "rules": [{"record": "it", "expr": it} for it in queries]}]
    (tmp_path / "rules").write_text(json.dumps({"groups": groups}))
    run("promtool", "check", "rules", "--lint=none", tmp_path / "rules")

    for query in (rule["expr"] for group in groups for rule in group["rules"]):
        selectors = re.findall(r"(\w+){(.*?)}", query)
        assert selectors and len(selectors) >= query.count("agenthub_")
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        for name, matchers in (it for it in selectors if it[0] != "up"):
            series = "".join(re.findall(rf"^{name}[{{ ].*", cluster.metrics, re.MULTILINE))
            assert series, name
            labels = (grouped | set(re.findall(r"(\w+)=", matchers))) - {"namespace", "job", "role"}
            assert labels <= set(re.findall(r"(\w+)=", series)), query
            assert all(it in series for it in re.findall(r'route=".*?"', matchers))


def test_each_alert_fires_in_trouble_and_only_then(with_options, tmp_path):
    [rules] = with_options.all("PrometheusRule").values()
    (tmp_path / "rules").write_text(json.dumps(rules["spec"]))
    names = {rule["alert"] for rule in rules["spec"]["groups"][0]["rules"]}
    # A series, with its values in health and in trouble.
    steady, still = "0+60x60", "0x60"
    table = [(f'up{{role="{role}",', "1x60", still) for role in ROLES]
    table += [("agenthub_hub_links{", "2x60", still), ('agenthub_backend_up{backend="nats",', "1x60", still)]
    for name, good, bad in [
        ("commit", 'outcome="ok"', 'outcome="failed"'),
        ("callback", 'outcome="delivered"', 'outcome="failed"'),
        ("http_request", 'status="202"', 'status="503"'),
    ]:
        prefix = f"agenthub_{name}_duration_seconds"
        table += [(f"{prefix}_count{{{good},", steady, still), (f"{prefix}_count{{{bad},", still, steady)]
        for bound, slow in ("0.1", still), ("5", steady), ("+Inf", steady):
            table += [(f'{prefix}_bucket{{route="/v1/events",le="{bound}",', steady, slow)]

    def case(column, firing):
        scope = f'namespace="{with_options.namespace}",job="agenthub-metrics"}}'
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        query = 'group by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": row[0] + scope, "values": row[column]} for row in table],
            "promql_expr_test": [{"expr": query, "eval_time": "50m", "exp_samples": samples}],
        }

    (tmp_path / "cases").write_text(json.dumps({"rule_files": ["rules"], "tests": [case(1, []), case(2, names)]}))
    run("promtool", "check", "rules", "--lint-fatal", tmp_path / "rules")
    run("promtool", "test", "rules", tmp_path / "cases")

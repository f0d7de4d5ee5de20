"""What the API server makes of the chart."""

import json
import re

import pytest

from kubernetes import ports, run


def under(tree, key):
    """Every value of that key, at any depth."""
    for name, value in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        yield from [value] if name == key else under(value, key)


def check_pods(release):
    """No controller would notice a pod that is refused, or one that names something missing."""
    secrets, pods = release.secrets(), release.pods()
    for certificate in release.all("Certificate").values():
        secrets[certificate["spec"]["secretName"]] = ["ca.crt", "tls.crt", "tls.key"]
        assert certificate["spec"]["issuerRef"]["name"].removeprefix("agenthub-") in release.all("Issuer")
    for name, pod in pods.items():
        body = {"metadata": pod["metadata"] | {"name": name}, "spec": pod["spec"]}
        release.api.create(f"{release.core}/pods?dryRun=All&fieldValidation=Strict", body)
        assert pod["spec"]["enableServiceLinks"] is False
        assert all(it["port"] in ports(pod) for key in ("httpGet", "tcpSocket") for it in under(pod, key))
    objects = release.objects
    assert all(name in secrets for name in under(objects, "secretName"))
    for it in under(objects, "secretKeyRef"):
        assert it["key"] in secrets[it["name"]]
    for it in under(objects, "secret"):
        assert all(item["key"] in secrets[it["secretName"]] for item in it["items"])
    assert {it["name"] for it in under(objects, "configMap")} <= release.live("configmaps").keys()
    assert set(under(objects, "claimName")) <= release.live("persistentvolumeclaims").keys()

    for service in release.all("Service").values():
        behind = release.selected(service["spec"]["selector"])
        assert behind and all(port in ports(pods[pod]) for pod in behind for port in under(service, "targetPort"))
    for it in under(objects, "service"):
        release.backend(it["name"], it["port"]["name"])
    for [it] in under(objects, "backendRefs"):
        release.backend(it["name"], it["port"])
    for name, port in re.findall(r"(agenthub-[a-z]+):(\d+)", json.dumps([objects, secrets])):
        release.backend(name, int(port))
    for it in under(objects, "scaleTargetRef"):
        assert "replicas" not in release.all("Deployment")[it["name"].removeprefix("agenthub-")]["spec"]
    for kind in "PodDisruptionBudget", "NetworkPolicy":
        for name, it in release.all(kind).items():
            assert release.selected(it["spec"].get("selector", it["spec"].get("podSelector"))["matchLabels"]) == [name]
    assert release.all("NetworkPolicy").keys() == pods.keys()


@pytest.mark.parametrize("profile", ["production", "evaluation", "self-hosted"])
def test_a_profile_installs_upgrades_rolls_back_and_keeps_its_secrets(prepare, profile):
    def images():
        deployments = release.api.call(f"/apis/apps/v1/namespaces/{release.namespace}/deployments")[1]
        return set(re.findall(r'"registry.example.com/agenthub:([^"]*)"', deployments))

    release = prepare(profile)
    release.deploy("image.tag=old")
    check_pods(release)
    secrets, claims = release.secrets(), release.live("persistentvolumeclaims").keys()
    assert "agenthub-master-key-1" in secrets

    release.deploy("image.tag=new")
    assert (images(), release.secrets()) == ({"new"}, secrets)
    release.helm("rollback")
    assert (images(), release.secrets()) == ({"old"}, secrets)
    release.helm("uninstall")
    assert (images(), release.secrets()) == (set(), secrets)
    kept = [
        name for name, it in release.live("persistentvolumeclaims").items() if not any(under(it, "deletionTimestamp"))
    ]
    assert kept == list(claims)
    release.deploy("image.tag=again")
    assert (images(), release.secrets()) == ({"again"}, secrets)


def test_a_rollback_across_generations_keeps_both_master_keys(prepare):
    release = prepare("self-hosted")
    release.deploy()
    release.deploy("masterKey.generation=2", "masterKey.oldSecret=agenthub-master-key-1")
    secrets = release.secrets()
    assert len(secrets) == 2
    release.helm("rollback")
    assert release.secrets() == secrets


def test_the_options_install_and_generate_no_secret(with_options):
    check_pods(with_options)
    assert not with_options.all("Secret")
    status, text = with_options.api.call(
        f"{with_options.core}/pods?dryRun=All",
        {
            "metadata": {"name": "lax"},
            "spec": {"serviceAccountName": "agenthub", "containers": [{"name": "a", "image": "a"}]},
        },
    )
    assert status == 403 and "PodSecurity" in text


def test_applying_a_second_rendering_cannot_replace_the_master_key(prepare):
    def apply(**options):
        rendered = release.render("--show-only=templates/secrets.yaml")
        return run("kubectl", "apply", "-f", "-", input=rendered, env=release.api.environment, **options)

    release = prepare("self-hosted")
    apply()
    secrets = release.secrets()
    assert "immutable" in apply(fails=True)
    assert release.secrets() == secrets


def test_a_role_holds_and_reaches_only_what_it_needs(with_options):
    everyone = {53, 4317}
    for role, secrets, reaches in [
        ("ingress", "REDIS__URL", {7421, 6379, "public"}),
        ("gateway", "REDIS__URL", {7421, 6379, "public"}),
        ("courier", "", {7421, "public"}),
        (
            "control",
            "DATABASE__URL DATABASE__MASTER_KEY PROVIDER__TOKEN CONSOLE__OIDC_CLIENT_SECRET",
            {7421, 5432, "public"},
        ),
        ("hub", "DATABASE__URL DATABASE__MASTER_KEY REDIS__URL PROVIDER__WEBHOOK_SECRET", {5432, 4222, 6379}),
    ]:
        [variables] = under(with_options.pods()[role], "env")
        held = {it["name"].removeprefix("AGENTHUB__") for it in variables if any(under(it, "secretKeyRef"))}
        assert held == set(secrets.split())
        egress = with_options.all("NetworkPolicy")[role]["spec"]["egress"]
        public = {"public"} if {"0.0.0.0/0", "10.20.0.0/16"} <= set(under(egress, "cidr")) else set()
        assert set(under(egress, "port")) | public == reaches | everyone


def test_http_routes_pick_the_roles_whichever_kind_of_match_ranks_first(with_options):
    def role(route, path, kinds):
        patterns = {"Exact": "^{}$", "PathPrefix": "^{}(/|$)", "RegularExpression": "{}"}
        found = [
            (kinds.index(it["type"]), -len(it["value"]), rule["backendRefs"][0]["name"])
            for rule in with_options.all("HTTPRoute")[route]["spec"]["rules"]
            for it in under(rule, "path")
            if re.search(patterns[it["type"]].format(it["value"].rstrip("/")), path)
        ]
        return min(found)[2].removeprefix("agenthub-")

    table = {
        "ingress": "/v1 /v1/events /v1/run /v1/run/actions /v1/hooks/slack",
        "gateway": "/v1/daemon",
        "control": "/ /console /provider/v1/plans /v1/runs /v1/daemons /v1/agents/v1 /v1/openapi.json",
    }
    for kinds in ["Exact", "PathPrefix", "RegularExpression"], ["Exact", "RegularExpression", "PathPrefix"]:
        for wanted, paths in table.items():
            for path in paths.split():
                for route, prefix in ("root", ""), ("root", "/t/v1"), ("subdomains", ""):
                    assert role(route, prefix + path, kinds) == wanted, prefix + path


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("postgres.existingSecret=", "set postgres.existingSecret"),
        ("roles.hub.replica=3", "replica"),
        ("config.provider.token=ahp_secret", "/config/provider/token"),
        ("publicUrl=https://example.com/hub", "publicUrl"),
        ("masterKey.oldSecret=agenthub-master-key-1", "raise masterKey.generation"),
    ],
)
def test_bad_values_are_refused(prepare, setting, complaint):
    assert complaint in prepare("production").render(f"--set={setting}", fails=True)

"""A real API server with no controllers, and Helm releases in it."""

import base64
import json
import os
import secrets
import socket
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import yaml

HERE = Path(__file__).parent
CHART = HERE / "../../charts/agenthub"
# It only turns a hang into a failure, and says nothing about speed.
PATIENCE = int(os.environ.get("AGENTHUB_TEST_PATIENCE", 120))
# Stand-ins that accept any spec.
CUSTOM = {
    "gateway.networking.k8s.io": ["HTTPRoute"],
    "cert-manager.io": ["Issuer", "Certificate"],
    "monitoring.coreos.com": ["ServiceMonitor", "PrometheusRule"],
}


def run(*command, fails=False, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE, **options)
    assert (done.returncode != 0) == fails, done.stdout + done.stderr
    return done.stderr if fails else done.stdout


def fetch(url, context=None, **request):
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    try:
        answer = urllib.request.build_opener(*handlers).open(urllib.request.Request(url, **request), timeout=PATIENCE)
    except urllib.error.HTTPError as refusal:
        answer = refusal
    with answer:
        return answer.status, answer.read().decode()


def documents(text):
    return [it for it in yaml.load_all(text, yaml.CSafeLoader) if it]


class Processes(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.running = folder, {}

    def start(self, name, command, **options):
        with (self.folder / f"{name}.log").open("w") as log:
            # Whatever ends the tests ends these too.
            command = ["/usr/bin/setpriv", "--pdeathsig", "TERM", *map(str, command)]
            self.running[name] = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, **options)
        self.callback(self.stop, name)

    def stop(self, name):
        if process := self.running.pop(name, None):
            # The proxies pass SIGTERM on to their workers.
            process.terminate() if name in ("nginx", "router") else process.kill()
            process.wait()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def until(self, probe, what):
        deadline = time.monotonic() + PATIENCE
        while True:
            with suppress(OSError):
                if found := probe():
                    return found
            for name, process in self.running.items():
                assert process.poll() is None, f"{name} ended: {self.log(name)}"
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            time.sleep(0.05)


def addresses():
    """Loopback addresses that nobody else uses, so that every server can keep its own port."""
    network = f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(256)}"
    return (f"{network}.{host}" for host in range(1, 255))


def listens(host, port):
    with socket.create_connection((host, port), PATIENCE):
        return True


class ApiServer(Processes):
    def boot(self):
        host, folder, self.token = next(addresses()), self.folder, secrets.token_hex()
        self.url, clients, peers = f"https://{host}:26443", f"http://{host}:26010", f"http://{host}:26011"
        (folder / "tokens").write_text(f"{self.token},admin,1,system:masters\n")
        pair = "-config /dev/null -x509 -newkey rsa:2048 -noenc -subj /CN=api -keyout key -out cert"
        run("openssl", "req", *pair.split(), "-addext", f"subjectAltName=IP:{host}", cwd=folder)
        self.tls = ssl.create_default_context(cafile=folder / "cert")
        etcd = f"""etcd --data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients}
            --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}
            --heartbeat-interval 20 --election-timeout 100"""
        self.start("etcd", etcd.split())
        server = f"""kube-apiserver --etcd-servers={clients} --bind-address={host} --advertise-address={host}
            --secure-port=26443 --endpoint-reconciler-type=none --tls-cert-file=cert --tls-private-key-file=key
            --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/20
            --service-account-key-file=key --service-account-signing-key-file=key --service-account-issuer={self.url}"""
        self.until(lambda: listens(host, 26010), "etcd")
        self.start("api", server.split(), env=os.environ | {"GOGC": "400"})
        cluster = {"server": self.url, "certificate-authority": str(folder / "cert")}
        config = {
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {"token": self.token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
        self.environment |= {"HELM_QPS": "1000", "HELM_BURST_LIMIT": "1000", "GOGC": "400"}
        self.until(lambda: self.call("/readyz")[0] == 200, "the API server")
        for group, kinds in CUSTOM.items():
            for kind in kinds:
                self.define(group, kind)
        for group, kinds in CUSTOM.items():
            self.until(lambda g=group, k=kinds: all(f'"{it}"' in self.call(f"/apis/{g}/v1")[1] for it in k), group)

    def define(self, group, kind):
        plural, anything = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": anything}}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}
        annotations = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
        definition = {"metadata": {"name": f"{plural}.{group}", "annotations": annotations}, "spec": spec}
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)

    def call(self, path, body=None, method=None):
        headers = {"authorization": f"Bearer {self.token}", "content-type": "application/json"}
        return fetch(self.url + path, self.tls, headers=headers, data=body and json.dumps(body).encode(), method=method)

    def create(self, path, body):
        status, text = self.call(path, body)
        assert status == 201, text


class Release:
    """In a namespace of its own, which enforces the restricted profile. `given` has the provider's own Secrets."""

    def __init__(self, api, *values, given=None):
        self.api, self.namespace = api, f"n{secrets.token_hex(4)}"
        self.core = f"/api/v1/namespaces/{self.namespace}"
        self.values = ["--set=image.repository=registry.example.com/agenthub", *(f"--values={it}" for it in values)]
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        api.create("/api/v1/namespaces", {"metadata": {"name": self.namespace, "labels": labels}})
        for name, keys in (given or {}).items():
            api.create(f"{self.core}/secrets", {"metadata": {"name": name}, "stringData": keys})

    def helm(self, verb, *arguments, **options):
        command = ["helm", "--namespace", self.namespace, verb, "agenthub", *arguments]
        return run(*command, env=self.api.environment, **options)

    def render(self, *arguments, **options):
        return self.helm("template", CHART, *self.values, *arguments, **options)

    def deploy(self, *settings):
        settings = [f"--set={it}" for it in settings]
        # Helm's own validation is slow, and server-side apply refuses an unknown field too.
        flags = "--install", "--output=json", "--server-side=true", "--disable-openapi-validation"
        release = json.loads(self.helm("upgrade", CHART, *flags, *self.values, *settings))
        self.notes = release["info"]["notes"]
        self.objects = [it for part in [release, *release["hooks"]] for it in documents(part["manifest"])]

    def all(self, kind):
        """By name, without the release's."""
        return {it["metadata"]["name"].removeprefix("agenthub-"): it for it in self.objects if it["kind"] == kind}

    def pods(self):
        return {name: it["spec"]["template"] for name, it in self.all("Deployment").items()} | self.all("Pod")

    def live(self, plural):
        return {it["metadata"]["name"]: it for it in json.loads(self.api.call(f"{self.core}/{plural}")[1])["items"]}

    def secrets(self):
        found = {name: it["data"] for name, it in self.live("secrets?fieldSelector=type=Opaque").items()}
        return {name: {key: base64.b64decode(it).decode() for key, it in data.items()} for name, data in found.items()}

    def selected(self, labels):
        return [name for name, pod in self.pods().items() if labels.items() <= pod["metadata"]["labels"].items()]

    def backend(self, service, port):
        """The pod and port that a Service's port, by name or number, leads to."""
        spec = self.all("Service")[service.removeprefix("agenthub-")]["spec"]
        [target] = [it["targetPort"] for it in spec["ports"] if port in (it["name"], it["port"])]
        [pod] = self.selected(spec["selector"])
        return pod, ports(self.pods()[pod])[target]


def ports(pod):
    return {it["name"]: it["containerPort"] for it in pod["spec"]["containers"][0].get("ports", [])}

"""In place of a kubelet: runs a release's containers as processes, each pod at a loopback address of its own.

Only addresses and mount points are rewritten. Programs come from this machine, not from the images.
"""

import os
import re
import shutil
from collections import defaultdict
from pathlib import Path

from kubernetes import Processes, addresses, fetch, listens, ports, run

BIN = os.environ["AGENTHUB_BIN"]
POSTGRES = f"{os.environ['PGHOST']}:{os.environ['PGPORT']}"


def database(user, password, name):
    commands = f"CREATE USER {user} PASSWORD '{password}'", f"CREATE DATABASE {name} OWNER {user}"
    run("psql", *(f"--command={it}" for it in commands))


class Node(Processes):
    def __init__(self, folder):
        super().__init__(folder)
        self.hosts, self.release = defaultdict(addresses().__next__), None
        (folder / "bin").mkdir()
        (folder / "bin/agenthub").symlink_to(BIN)

    def host(self, name):
        return self.hosts[name]

    def address(self, service, port):
        pod, port = self.release.backend(service, port)
        return POSTGRES if pod == "postgres" else f"{self.host(pod)}:{port}"

    def prepare(self, name, container=None):
        """Writes a container's files, and gives its command, its environment and what rewrites text for it."""
        spec = self.release.pods()[name]["spec"]
        container, root = container or spec["containers"][0], self.folder / "pods" / name
        secrets, volumes = self.release.secrets(), {it["name"]: it for it in spec.get("volumes", [])}
        mounts = {it["mountPath"]: volumes[it["name"]] for it in container.get("volumeMounts", [])}
        places = {"/usr/local/bin": self.folder / "bin", "/bin/busybox": shutil.which("busybox")}
        for path, volume in mounts.items():
            is_claim = "persistentVolumeClaim" in volume
            places[path] = self.folder / "claim" if is_claim else root / path.lstrip("/")

        def local(text):
            text = re.sub(r"\b0\.0\.0\.0|127\.0\.0\.1(?=:7420)", self.host(name), text)
            text = re.sub(r"(agenthub-[a-z]+):(\d+)", lambda it: self.address(it[1], int(it[2])), text)
            return re.sub(rf"(?<![\w.])({'|'.join(places)})\b", lambda it: str(places[it[0]]), text)

        for path, volume in mounts.items():
            files = {}
            if source := volume.get("configMap"):
                data = self.release.live("configmaps")[source["name"]]["data"]
                files = {key: local(text) for key, text in data.items()}
            elif source := volume.get("secret"):
                files = {it["path"]: secrets[source["secretName"]][it["key"]] for it in source["items"]}
            places[path].mkdir(parents=True, exist_ok=True)
            for file, text in files.items():
                (places[path] / file).write_text(text)

        def expand(text):
            return re.sub(r"\$\((\w+)\)", lambda it: variables.get(it[1], it[0]), local(text))

        variables = {"PATH": os.environ["PATH"]}
        for it in container.get("env", []):
            source = it.get("valueFrom", {}).get("secretKeyRef")
            variables[it["name"]] = expand(secrets[source["name"]][source["key"]] if source else it.get("value", name))
        command = [*container.get("command", ["/usr/local/bin/agenthub"]), *container.get("args", [])]
        return [expand(it) for it in command], variables, local

    def launch(self, name):
        self.stop(name)
        for container in self.release.pods()[name]["spec"].get("initContainers", []):
            command, variables, _ = self.prepare(name, container)
            run(*command, env=variables)
        command, variables, _ = self.prepare(name)
        self.start(name, command, env=variables)

    def roll_out(self, *names):
        """Starts or replaces pods, and waits for each of their probes."""
        for name in names:
            self.launch(name)
        for name in names:
            pod, host = self.release.pods()[name], self.host(name)
            for key, probe in pod["spec"]["containers"][0].items():
                if key.endswith("Probe") and (get := probe.get("httpGet")):
                    url = f"http://{host}:{ports(pod)[get['port']]}{get['path']}"
                    self.until(lambda url=url: fetch(url)[0] == 200, f"{name}'s {key}")
                elif key.endswith("Probe"):
                    address = host, ports(pod)[probe["tcpSocket"]["port"]]
                    self.until(lambda address=address: listens(*address), f"{name}'s {key}")

    def finish(self, name):
        """Runs a pod to its end."""
        self.launch(name)
        status = self.running[name].wait(600)
        self.stop(name)
        return status, self.log(name)

    def follow_notes(self, words):
        """Runs the `kubectl exec` that the release's notes give."""
        [(name, command)] = re.findall(rf"exec deploy/agenthub-(\w+) .*-- (\S+ {words}.*)", self.release.notes)
        _, variables, local = self.prepare(name)
        return run(*local(command).split(), env=variables)

    def serve_ingress(self):
        """A real nginx, set up as ingress-nginx's manual says that it reads an Ingress."""
        [ingress] = self.release.all("Ingress").values()
        option = {key.split("/")[1]: value for key, value in ingress["metadata"]["annotations"].items()}
        match = "~* ^" if option["use-regex"] == "true" else ""
        config = "user root; daemon off; master_process off; pid nginx.pid; events {} http { access_log off;"
        config += "".join(f"{it}_temp_path {it};" for it in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        config += f"""client_max_body_size {option.get("proxy-body-size", "1m")}; proxy_http_version 1.1;
            proxy_read_timeout {option["proxy-read-timeout"]}; proxy_buffering {option["proxy-buffering"]};
            map $http_upgrade $upgrade {{ default upgrade; '' close; }} proxy_set_header Host $http_host;
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $upgrade;"""
        for rule in ingress["spec"]["rules"]:
            config += f"server {{ listen {self.host('nginx')}:8080; server_name {rule['host']};"
            for path in sorted(rule["http"]["paths"], key=lambda it: -len(it["path"])):
                service = path["backend"]["service"]
                backend = self.address(service["name"], service["port"]["name"])
                config += f"location {match}{path['path']} {{ proxy_pass http://{backend}; }}"
            config += "}"
        (self.folder / "nginx.conf").write_text(config + "}")
        program = Path(shutil.which("nginx")).parent / "../sbin/nginx"
        self.start("nginx", [program, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"])
        self.until(lambda: listens(self.host("nginx"), 8080), "nginx")

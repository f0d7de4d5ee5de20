"""AgentHub's own processes. Each is given only the config, and so the secrets, that its role needs."""

import json
from dataclasses import dataclass
from functools import partial

from . import bus, postgres
from .addresses import Addresses
from .folder import Folder
from .options import Options
from .service import Service, answers_ok

SERVE_HTTP = ["ingress", "gateway", "control"]

RESTRICTED_SECTIONS = {
    "database": ["hub", "control"],
    "provider": ["hub", "control"],
    "console": ["control"],
    "nats": ["hub"],
    "redis": ["hub", "ingress", "gateway"],
}

Config = dict[str, dict[str, object]]


@dataclass(frozen=True)
class Roles:
    binary: str
    options: Options
    folder: Folder
    addresses: Addresses

    def services(self, *roles: str) -> list[Service]:
        return [self._service(role, name) for role in roles for name in self.options.replicas(role)]

    def _service(self, role: str, name: str) -> Service:
        withheld = [section for section, roles in RESTRICTED_SECTIONS.items() if role not in roles]
        config = {
            section: keys for section, keys in self._config(role, name).items() if section not in withheld
        }
        file = self.folder.write(f"config/{name}.toml", _toml(config))
        prefixes = tuple(f"AGENTHUB__{section.upper()}__" for section in withheld)
        environment = {
            key: value for key, value in self.options.environment.items() if not key.startswith(prefixes)
        }

        private = self.addresses.listen(f"{name}.private")
        details = {"metrics": private, "config": str(file)}
        if role != "courier":
            details["address"] = self.addresses.listen(name)
        if role in SERVE_HTTP:
            details["url"] = f"{'https' if self.options.tls else 'http'}://{details['address']}"
        return Service(
            name=name,
            role=role,
            command=[self.binary, "serve", "--roles", role, "--config", str(file)],
            is_ready=partial(answers_ok, private, "/readyz"),
            details=details,
            environment=environment,
        )

    def _config(self, role: str, name: str) -> Config:
        addresses, secrets, tls = self.addresses, self.folder.secrets, self.folder.path / "tls"
        config: Config = {
            # The proxy notices within this delay that a process is no longer ready.
            "server": {"public_url": f"http://{addresses.listen('proxy')}", "drain_delay_secs": 1},
            "internal": {"ca": f"{tls}/ca.pem", "cert": f"{tls}/{role}.pem", "key": f"{tls}/{role}.key"},
            "database": {"master_key": secrets.master_key},
            "nats": {
                "urls": [f"nats://{addresses.dial(node)}" for node in self.options.replicas("nats")],
                "replicas": self.options.nats_nodes,
                "user": bus.NATS_USER,
                "password": secrets.nats,
            },
            "redis": {"url": f"redis://:{secrets.redis}@{addresses.dial('redis')}"},
            "provider": {"default_plan": "unlimited"},
            "courier": {"allow": ["127.0.0.0/8", "::1/128"]},
            "telemetry": {"private_listen": addresses.listen(f"{name}.private")},
        }
        if not self.options.database_url:
            config["database"]["url"] = postgres.url(self.folder, addresses.dial("postgres"))
        if role == "hub":
            config["internal"]["listen"] = addresses.listen(name)
        else:
            config["internal"]["hubs"] = [addresses.dial(hub) for hub in self.options.replicas("hub")]
        if role in SERVE_HTTP:
            config["server"]["listen"] = addresses.listen(name)
            if self.options.tls:
                config["server"] |= {"tls_cert": f"{tls}/public.pem", "tls_key": f"{tls}/public.key"}
        if role == "control":
            config["provider"]["token"] = secrets.provider_token
        return config


def _toml(config: Config) -> str:
    """Strings, numbers and lists are spelled as in JSON."""
    lines = []
    for section, keys in config.items():
        lines += [
            f"[{section}]",
            *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()),
            "",
        ]
    return "\n".join(lines)

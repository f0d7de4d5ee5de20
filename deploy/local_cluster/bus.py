"""NATS and Redis, which hold nothing that the hub cannot rebuild."""

from functools import partial

from . import programs
from .addresses import HOST, Addresses
from .folder import Folder
from .service import Service, accepts_connections, answers_ok

PROGRAMS = ["nats-server", "redis-server"]
NATS_USER = "agenthub"


def nats(folder: Folder, addresses: Addresses, nodes: list[str]) -> list[Service]:
    return [_nats_node(folder, addresses, name, nodes) for name in nodes]


def _nats_node(folder: Folder, addresses: Addresses, name: str, nodes: list[str]) -> Service:
    address, monitor = addresses.listen(name), addresses.listen(f"{name}.monitor")
    data = folder.path / "data" / name
    login = {"user": NATS_USER, "password": folder.secrets.nats}
    config: dict[str, object] = {
        "server_name": name,
        "listen": address,
        "http": monitor,
        "authorization": login,
    }
    if len(nodes) > 1:
        peers = [addresses.listen(f"{node}.cluster") for node in nodes if node != name]
        config["cluster"] = {
            "name": "agenthub",
            "listen": addresses.listen(f"{name}.cluster"),
            "authorization": login,
            "routes": [f"nats://{NATS_USER}:{folder.secrets.nats}@{peer}" for peer in peers],
            "no_advertise": True,  # Or clients would learn a way around `--via`.
        }
    file = folder.write_json(f"config/{name}.conf", config)
    return Service(
        name=name,
        role="nats",
        command=[programs.path("nats-server"), "-js", "--store_dir", str(data), "--config", str(file)],
        is_ready=partial(answers_ok, monitor, "/healthz"),
        details={"address": address, "monitor": monitor, "data": str(data)},
    )


def redis(folder: Folder, addresses: Addresses) -> Service:
    """It saves nothing, so it always starts empty."""
    address = addresses.listen("redis")
    config = f'bind {HOST}\nport {addresses.port("redis")}\nrequirepass {folder.secrets.redis}\nsave ""\n'
    return Service(
        name="redis",
        role="redis",
        command=[programs.path("redis-server"), str(folder.write("config/redis.conf", config))],
        is_ready=partial(accepts_connections, address),
        details={"address": address},
        spawn_options={"cwd": folder.subfolder("data/redis")},
    )

"""The command line."""

import argparse
import os
import re
from dataclasses import dataclass
from pathlib import Path

DEFAULT_COUNTS = {"hub": 2, "control": 1, "ingress": 2, "gateway": 2, "courier": 1}


@dataclass(frozen=True)
class Options:
    dir: Path
    counts: dict[str, int]
    nats_nodes: int
    tls: bool
    via: dict[str, str]
    environment: dict[str, str]
    """What the roles get on top of their config files."""

    @property
    def database_url(self) -> str | None:
        """A database that somebody else runs."""
        return self.environment.get("AGENTHUB__DATABASE__URL")

    def replicas(self, role: str) -> list[str]:
        """The names of a role's processes."""
        count = self.nats_nodes if role == "nats" else self.counts[role]
        return [f"{role}-{number}" for number in range(1, count + 1)]


def parse() -> Options:
    parser = argparse.ArgumentParser(
        description="Runs an AgentHub cluster on free loopback ports until SIGINT or SIGTERM.",
        epilog="AGENTHUB_BIN names the binary; without it a release build is made. AGENTHUB_LOG and "
        "AGENTHUB__SECTION__KEY are passed on to the roles: use those for secrets.",
    )
    parser.add_argument("--dir", required=True, type=Path, help="holds data, secrets, logs and cluster.json")
    parser.add_argument("--nats-nodes", type=int, choices=[1, 3], default=1, help="also the queue's replicas")
    parser.add_argument("--tls", action="store_true", help="the proxy speaks TLS to the roles")
    for flag, form, name, value, meaning in [
        ("--count", "ROLE=N", "|".join(DEFAULT_COUNTS), r"[1-9]\d?", "runs N processes of a role"),
        (
            "--set",
            "SECTION.KEY=VALUE",
            r"\w+\.\w+",
            ".*",
            "sets a config key; database.url replaces Postgres",
        ),
        ("--env", "NAME=VALUE", r"\w+", ".*", "sets an environment variable for the roles"),
        ("--via", "PROCESS=HOST:PORT", r"[\w-]+", r"[\w.-]+:\d+", "reaches a process through your own relay"),
    ]:
        kind = Pair(form, re.compile(f"({name})=({value})", re.DOTALL))
        parser.add_argument(flag, metavar=form, type=kind, action="append", default=[], help=meaning)
    given = parser.parse_args()

    inherited = {name: value for name, value in os.environ.items() if re.match("AGENTHUB_(_|LOG$)", name)}
    settings = {f"AGENTHUB__{key.replace('.', '__').upper()}": value for key, value in given.set}
    return Options(
        dir=given.dir.resolve(),
        counts=DEFAULT_COUNTS | {role: int(count) for role, count in given.count},
        nats_nodes=given.nats_nodes,
        tls=given.tls,
        via=dict(given.via),
        environment=inherited | dict(given.env) | settings,
    )


@dataclass(frozen=True)
class Pair:
    """Parses an argument of the form `NAME=VALUE`."""

    form: str
    pattern: re.Pattern[str]

    def __call__(self, argument: str) -> tuple[str, str]:
        if match := self.pattern.fullmatch(argument):
            return match[1], match[2]
        raise argparse.ArgumentTypeError(f"expected {self.form}")

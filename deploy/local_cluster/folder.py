"""The cluster's folder: everything that lasts from one start to the next."""

import base64
import fcntl
import json
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .failure import Failure


@dataclass(frozen=True)
class Secrets:
    postgres: str = field(default_factory=secrets.token_hex)
    nats: str = field(default_factory=secrets.token_hex)
    redis: str = field(default_factory=secrets.token_hex)
    provider_token: str = field(default_factory=lambda: f"ahp_{secrets.token_hex()}")
    master_key: str = field(default_factory=lambda: base64.b64encode(secrets.token_bytes(32)).decode())


class Folder:
    """Claims the folder until this process ends. The caller's umask keeps its files private."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self._lock = (path / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure(f"A cluster is already running in {path}.") from None
        self.secrets = Secrets(**self.read_json("secrets.json"))
        self.write_json("secrets.json", asdict(self.secrets))

    def subfolder(self, name: str) -> Path:
        path = self.path / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name: str, text: str) -> Path:
        """Replaces a file in one step, so that a reader never sees half of it."""
        path = self.path / name
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".new")
        draft.write_text(text)
        return draft.replace(path)

    def write_json(self, name: str, value: object) -> Path:
        return self.write(name, json.dumps(value, indent=2) + "\n")

    def read_json(self, name: str) -> dict[str, Any]:
        path = self.path / name
        return dict(json.loads(path.read_text())) if path.exists() else {}

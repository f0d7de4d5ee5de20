"""Finding the programs that the cluster is made of."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .failure import Failure

DEBIAN_PACKAGES = {"initdb": "postgresql", "postgres": "postgresql"}


def find(program: str) -> str | None:
    # Debian keeps Postgres's programs off the PATH, and a normal user's PATH has no sbin.
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name))
    folders = [*os.get_exec_path(), "/usr/sbin", *map(str, reversed(postgres))]
    return shutil.which(program, path=os.pathsep.join(folders))


def path(program: str) -> str:
    return find(program) or program


def require(programs: Sequence[str]) -> None:
    if missing := [program for program in programs if not find(program)]:
        packages = " ".join(sorted({DEBIAN_PACKAGES.get(program, program) for program in missing}))
        raise Failure(f"Missing: {', '.join(missing)}. On Debian: sudo apt-get install {packages}")


def run(command: Sequence[str], **options: Any) -> None:
    """Runs a step of the setup, whose output matters only if it fails."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise Failure(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def agenthub() -> str:
    """The binary in AGENTHUB_BIN, or else a fresh release build."""
    if given := os.environ.get("AGENTHUB_BIN"):
        if found := shutil.which(given):
            return str(Path(found).resolve())
        raise Failure(f"AGENTHUB_BIN is not a program: {given}")
    if not shutil.which("cargo"):
        raise Failure("Missing: cargo. Install Rust, or name a built agenthub in AGENTHUB_BIN.")
    command = ["cargo", "build", "--release", "--bin=agenthub", "--message-format=json-render-diagnostics"]
    build = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=False)
    if build.returncode:
        raise Failure("agenthub could not be built.")
    built = (json.loads(line).get("executable") for line in build.stdout.splitlines())
    return str(next(filter(None, built)))

"""A private CA, and a certificate for each role, whose name says which calls it may make."""

from collections.abc import Iterable
from pathlib import Path

from . import programs
from .addresses import HOST


def issue(folder: Path, roles: Iterable[str]) -> None:
    """Makes `ca.pem`, `ROLE.pem`, `public.pem` and their `.key` files, unless an earlier start has."""
    _certificate(folder, "ca", ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"], [])
    signer = ["-CA", "ca.pem", "-CAkey", "ca.key"]
    _certificate(folder, "public", [f"subjectAltName=IP:{HOST}", "extendedKeyUsage=serverAuth"], signer)
    for role in roles:
        usage = "serverAuth,clientAuth" if role == "hub" else "clientAuth"
        extensions = [f"subjectAltName=DNS:{role}.agenthub.internal", f"extendedKeyUsage={usage}"]
        _certificate(folder, role, extensions, signer)


def _certificate(folder: Path, name: str, extensions: list[str], signer: list[str]) -> None:
    if (folder / f"{name}.pem").exists():
        return
    # Without a config file, since the system's would make every certificate a CA.
    command = [programs.path("openssl"), "req", "-config", "/dev/null", "-x509", "-days", "3650", *signer]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", f"{name}.key"]
    command += ["-subj", f"/CN=AgentHub local {name}", "-out", f"{name}.pem"]
    for extension in extensions:
        command += ["-addext", extension]
    programs.run(command, cwd=folder)

"""The haproxy that puts every role behind one address."""

import resource
from functools import partial
from pathlib import Path

from . import programs
from .addresses import Addresses
from .folder import Folder
from .options import Options
from .roles import SERVE_HTTP
from .service import Service, answers_ok

PROGRAMS = ["haproxy"]
MOST_CONNECTIONS = 50_000


def service(options: Options, folder: Folder, addresses: Addresses) -> Service:
    address = addresses.listen("proxy")
    # A connection takes a descriptor on each side, and haproxy refuses a limit that it cannot keep.
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    connections = min(MOST_CONNECTIONS, descriptors // 2 - 100)
    config = Path(__file__).with_name("haproxy.cfg").read_text()
    tls = ' ssl verify required ca-file "$CA"' if options.tls else ""
    for role in SERVE_HTTP:
        config += f"\nbackend {role}\n"
        for name in options.replicas(role):
            config += f"    server {name} {addresses.dial(name)}{tls}\n"
    file = folder.write("config/haproxy.cfg", config)
    return Service(
        name="proxy",
        role="proxy",
        command=[programs.path("haproxy"), "-db", "-n", str(connections), "-f", str(file)],
        is_ready=partial(answers_ok, address, "/readyz"),
        details={"address": address, "url": f"http://{address}"},
        environment={"LISTEN": address, "CA": str(folder.path / "tls/ca.pem")},
    )

"""One service's process, which cannot outlive this one."""

import ctypes
import os
import signal
import subprocess
import time
from pathlib import Path

from .service import Service

PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None)


class Child:
    def __init__(self, service: Service, log: Path) -> None:
        self.service = service
        self.log = log
        self.start()

    def start(self) -> None:
        parent = os.getpid()

        def tie_to_parent() -> None:
            # In a group of its own, Ctrl-C does not reach it before its turn to stop.
            os.setpgrp()
            LIBC.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(self.service.orphan_signal))
            if os.getppid() != parent:
                os._exit(1)

        self.started_at = time.monotonic()
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                self.service.command,
                env=self.service.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=tie_to_parent,
                **self.service.spawn_options,
            )

    def is_running(self) -> bool:
        return self._process.poll() is None

    def describe(self) -> dict[str, object]:
        identity = {"role": self.service.role, "pid": self._process.pid, "name": self.service.name}
        return {**identity, **self.service.details, "log": str(self.log)}

    def last_words(self) -> str:
        """The end of what it has printed since its latest start."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return "\n".join(log.read().decode(errors="replace").splitlines()[-20:])

    def ask_to_stop(self) -> None:
        self._process.send_signal(self.service.stop_signal)
        self._process.send_signal(signal.SIGCONT)  # It may have been paused.

    def wait_or_kill(self, deadline: float) -> None:
        try:
            self._process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

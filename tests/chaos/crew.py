"""Keeps two or three workers running, and objects when one exits unasked."""

import asyncio
import signal
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from chaos.checks import Violation
from rftbill.local.process import Child
from support import commands
from support.deployment import Deployment, log_tail

_EXIT_SECONDS = 60


@dataclass
class Member:
    process: Child
    started_at: float = field(default_factory=time.monotonic)
    frozen: bool = False
    dismissed_at: float | None = None

    @property
    def joined(self) -> bool:
        return "Assigned the partitions" in self.process.output()


class Crew:
    def __init__(self, deployment: Deployment, sabotage: str | None) -> None:
        self.traps = deployment.directory / "traps"
        self.traps.mkdir(parents=True)
        self.wanted = 3
        self.members: dict[int, Member] = {}
        self.outage_until = 0.0
        self._deployment, self._sabotage = deployment, [sabotage] if sabotage else []

    def working(self) -> list[Member]:
        return [m for m in self.members.values() if m.process.running and not (m.frozen or m.dismissed_at)]

    def kill(self, member: Member) -> None:
        self.members.pop(member.process.pid).process.kill()

    def dismiss(self, member: Member) -> None:
        member.dismissed_at = time.monotonic()
        member.process.send_signal(signal.SIGTERM)

    async def run(self) -> None:
        while True:
            for member in list(self.members.values()):
                self._look_over(member)
            working = self.working()
            if len(working) > self.wanted:
                self.dismiss(working[0])
            elif len(self.members) < self.wanted or (self.wanted and not working):
                self._hire()
            await asyncio.sleep(0.05)

    def _hire(self) -> None:
        deployment = self._deployment
        log = deployment.directory / f"worker-{len(deployment.processes) + 1}.log"
        command = [sys.executable, "-m", "chaos.launcher", str(self.traps), *self._sabotage]
        environ = commands.environment(deployment.env) | {"PYTHONPATH": str(Path(__file__).parents[1])}
        deployment.processes.append(process := Child(log.stem, command, log, environ))
        self.members[process.pid] = Member(process)

    def _look_over(self, member: Member) -> None:
        process, now = member.process, time.monotonic()
        if (status := process.status) is None:
            if member.frozen and member.dismissed_at:
                member.dismissed_at = now
            if member.dismissed_at and now - member.dismissed_at > _EXIT_SECONDS:
                raise Violation("exit", f"{process.log} outlived SIGTERM:\n{log_tail(process)}")
            return
        self.kill(member)
        output = process.output()
        trapped = status == -signal.SIGKILL and "SIGKILL " in output
        drained = member.dismissed_at and status in (0, -signal.SIGTERM)
        # A worker waits out an outage, but refuses to start in one.
        turned_away = member.started_at < self.outage_until and "Metrics and health" not in output
        if not (trapped or drained or (status == 1 and turned_away and "Traceback" not in output)):
            raise Violation("exit", f"{process.log} exited with {status}:\n{log_tail(process)}")

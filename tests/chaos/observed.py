"""The manager, made to log each long block of its event loop, its stacks on SIGUSR1, and who waits on SIGUSR2."""

import asyncio
import faulthandler
import json
import signal
import sys
import time

import structlog

from gpuquota._cli import main as cli
from gpuquota._kube.work import race
from gpuquota._manager import service
from tests.chaos.stacks import task_stacks
from tests.cluster.harness import eventually

_TICK_SECONDS = 0.02
_WAITING = "who waits"


async def _time_blocks():
    """In CPU time, so that neither a busy machine nor a freeze counts."""
    log = structlog.get_logger()
    log.info("observed")
    while True:
        began = time.thread_time()
        await asyncio.sleep(_TICK_SECONDS)
        if (seconds := time.thread_time() - began) > _TICK_SECONDS * 2:
            log.info("block", seconds=round(seconds, 3))


class _Driver(service.Driver):
    async def run(self):
        await race(super().run(), self._tell_reasons())

    async def _tell_reasons(self):
        asked = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, asked.set)
        while await asked.wait():
            asked.clear()
            reader = await self.settled()
            waits = {pod.key: reader.wait_reason(uid) for uid, pod in reader.cluster.pods.items()}
            structlog.get_logger().info(_WAITING, reasons={name: each.reason for name, each in waits.items() if each})


async def reasons_of(manager):
    """Why each pod waits, by a running replica's own engine."""
    start = manager.log.stat().st_size

    def answers():
        *lines, _unfinished = manager.log.read_bytes()[start:].decode().split("\n")
        return [json.loads(line)["reasons"] for line in lines if f'"event":"{_WAITING}"' in line]

    manager.send(signal.SIGUSR2)
    return (await eventually(answers))[0]


def main():
    run_manager = service.run_manager

    async def observed(*arguments):
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, lambda: print(task_stacks(), file=sys.stderr))
        # This one answers even if the loop is blocked.
        faulthandler.register(signal.SIGUSR1, chain=True)
        await race(run_manager(*arguments), _time_blocks())

    service.run_manager, service.Driver = observed, _Driver
    cli.main()


if __name__ == "__main__":
    main()

"""The manager, made to log each long block of its event loop, and its stacks on SIGUSR1."""

import asyncio
import faulthandler
import signal
import sys
import time

import structlog

from gpuquota._cli import main as cli
from gpuquota._kube.work import race
from gpuquota._manager import service
from tests.chaos.stacks import task_stacks

_TICK_SECONDS = 0.02


async def _time_blocks():
    """In CPU time, so that neither a busy machine nor a freeze counts."""
    log = structlog.get_logger()
    log.info("observed")
    while True:
        began = time.thread_time()
        await asyncio.sleep(_TICK_SECONDS)
        if (seconds := time.thread_time() - began) > _TICK_SECONDS * 2:
            log.info("block", seconds=round(seconds, 3))


def main():
    run_manager = service.run_manager

    async def observed(*arguments):
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, lambda: print(task_stacks(), file=sys.stderr))
        # This one answers even if the loop is blocked.
        faulthandler.register(signal.SIGUSR1, chain=True)
        await race(run_manager(*arguments), _time_blocks())

    service.run_manager = observed
    cli.main()


if __name__ == "__main__":
    main()

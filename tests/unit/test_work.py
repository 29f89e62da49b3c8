import asyncio

import uvloop

from gpuquota._kube.client import UnreachableError
from gpuquota._kube.work import WorkQueue, race


def test_repeats_merge_and_a_failure_is_tried_again_on_the_managers_event_loop():
    calls = []

    async def main():
        done = asyncio.Event()

        async def handle(key):
            calls.append(key)
            if len(calls) == 1:
                raise UnreachableError("not now")
            done.set()

        work = WorkQueue("test", handle, workers=2)
        for delay in (0.0001, 0.0002, 60):
            work.add("key", delay)
        await race(work.run(), done.wait())

    uvloop.run(main())
    assert calls == ["key", "key"]

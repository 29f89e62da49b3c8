"""Writes each budget's spend: soon after its burn rate changes, and regularly while it burns."""

import time

from msgspec.structs import replace

from gpuquota._api.budget import SERVERS_AT_RISK, BudgetStatus, CostBudget, exact
from gpuquota._api.meta import find_condition
from gpuquota._cluster.feed import Feed
from gpuquota._engine import WARNING_PERCENTS, Reader
from gpuquota._kube.causes import Cause
from gpuquota._kube.client import ApiError, Client, Patch
from gpuquota._kube.patches import operation
from gpuquota._kube.resources import BUDGETS
from gpuquota._kube.work import WorkQueue
from gpuquota._manager.driver import Driver
from gpuquota._manager.writers.conditions import stamped, unreadable_condition
from gpuquota._manager.writers.events import Recorder

_GATHER_SECONDS = 2
_RETRY_SECONDS = 0.2
# A crash can lose this much of the time of pods that are deleted before the next leader starts.
CHECKPOINT_SECONDS = 15


class BudgetStatuses:
    """The writer of budgets' checkpoints and of their warning Events."""

    def __init__(self, client: Client, driver: Driver, feed: Feed, epoch: str, recorder: Recorder) -> None:
        self._client, self._driver, self._epoch, self._recorder = client, driver, epoch, recorder
        self._undecodable = feed.informers[CostBudget].undecodable
        self._written: dict[str, tuple[float, str, BudgetStatus]] = {}
        self.work = WorkQueue("checkpoints", self._sync, workers=2)

    def notice(self, key: str) -> None:
        self.work.add(key, self._written[key][0] + _GATHER_SECONDS - time.monotonic() if key in self._written else 0)

    async def flush(self) -> None:
        """At shutdown, when the engine is no longer stepped."""
        for key in list(self._driver.read().cluster.budgets):
            reader = self._driver.read()
            if (meter := reader.meter(key)) and (meter.rates or key in self.work):
                await self._write(key, reader)

    async def _sync(self, key: str) -> None:
        await self._write(key, await self._driver.settled())

    async def _write(self, key: str, reader: Reader) -> None:
        if (budget := reader.cluster.budgets.get(key)) is None:
            self._written.pop(key, None)
            return
        status, meter = reader.budget_status(budget), reader.meter(key)
        meta = budget.metadata
        # The cached object may not show our latest write yet.
        last = self._written[key][2] if key in self._written and self._written[key][1] == meta.uid else budget.status
        conditions = stamped(status.conditions, last.conditions, meta.generation)
        if found := self._undecodable.get(meta.uid):
            # The earlier version goes on metering, and its spend must still be saved.
            conditions = (unreadable_condition(found), *(each for each in conditions if each.type != "Ready"))
        status = replace(status, conditions=conditions)
        if meter is None and status == budget.status:
            return
        # The figures are absolute, so a write that is repeated bills nothing twice.
        patch = [operation("test", ["metadata", "uid"], meta.uid), operation("add", ["status"], status)]
        if not found:
            # Or it could overwrite spend that was restored a moment ago.
            patch.append(operation("replace", ["metadata", "resourceVersion"], meta.resource_version))
        try:
            await self._client.patch(BUDGETS.path_of(budget, "status"), patch, Patch.JSON, fieldManager=self._epoch)
        except ApiError as error:
            if error.cause is Cause.CONFLICT:
                self.work.add(key, _RETRY_SECONDS)
            elif error.code != 404:
                raise
            return
        self._written[key] = time.monotonic(), meta.uid, status
        if meter and meter.rates:
            self.work.add(key, CHECKPOINT_SECONDS)

        threat = find_condition(conditions, SERVERS_AT_RISK)
        if threat and not find_condition(last.conditions, SERVERS_AT_RISK):
            self._recorder.record(budget, SERVERS_AT_RISK, threat.message, warning=True)
        announced = last.warned_percent if last.period_start == status.period_start else 0
        for percent in WARNING_PERCENTS:
            if announced < percent <= status.warned_percent:
                reason = "BudgetExhausted" if percent == 100 else "BudgetNearlyExhausted"
                message = (
                    f"Spend has reached {percent}% of ${float(exact(budget.spec.limit_usd or 0)):,.2f} in this period."
                )
                self._recorder.record(budget, reason, message, warning=True)

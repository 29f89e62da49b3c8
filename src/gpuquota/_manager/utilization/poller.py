"""Tells the engine which pods are quiet, for as long as some quota has `idleSeconds`."""

import asyncio

import structlog

from gpuquota._api.config import Prometheus
from gpuquota._charges.charge import total
from gpuquota._engine import Account, Reader, Utilization
from gpuquota._manager.driver import Driver
from gpuquota._manager.utilization.client import UnknownError, connect
from gpuquota._manager.utilization.history import History
from gpuquota._manager.utilization.queries import window_seconds

_log = structlog.get_logger()

# How often it looks whether a poll is due.
_TICK_SECONDS = 1
_PODS_AT_ONCE = 1000
# A problem stands until the next report, which comes long before this.
_PROBLEM_SECONDS = 24 * 3600
_NOT_CONFIGURED = "NotConfigured", "The manager's config has no prometheus.url, so no pod is found idle."


class Poller:
    """One leader's polls of Prometheus."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._settings = driver, driver.read().config.prometheus
        self._history: History | None = None
        self._problem: tuple[str, str] | None = None

    async def run(self) -> None:
        interval, due = self._settings.interval_seconds if self._settings else 60, 0.0
        while True:
            reader = self._driver.read()
            longest = max((quota.spec.idle_seconds or 0 for quota in reader.cluster.quotas), default=0)
            if not longest:
                self._history, due = None, 0
            elif reader.now >= due:
                due = (reader.now // interval + 1) * interval
                self._driver.report(await self.poll(longest))
            wait = due - self._driver.read().now if longest else _TICK_SECONDS
            await asyncio.sleep(min(max(wait, 0.01), _TICK_SECONDS))

    async def poll(self, look_back_seconds: int) -> Utilization:
        """It never raises: whatever goes wrong here must not stop releases."""
        try:
            if self._settings is None:
                raise UnknownError(*_NOT_CONFIGURED)
            report = await self._measure(self._settings, look_back_seconds)
        except UnknownError as error:
            report = self._unknown(error.reason, error.message)
        except Exception:
            _log.exception("cannot read utilization; this is a bug")
            self._history = None
            report = self._unknown("InternalError", "Utilization cannot be read; see the manager's log.")
        if report.problem != self._problem:
            self._problem = report.problem
            if report.problem:
                _log.warning("utilization is unknown", reason=report.problem[0], cause=report.problem[1])
            else:
                _log.info("utilization is known again")
        return report

    def _unknown(self, reason: str, message: str) -> Utilization:
        now = self._driver.read().now
        return Utilization(now, now + _PROBLEM_SECONDS, problem=(reason, message))

    async def _measure(self, settings: Prometheus, look_back_seconds: int) -> Utilization:
        history = self._history = self._history or History(settings)
        window = window_seconds(settings)
        async with connect(settings) as client:
            await history.advance(client, self._driver.read().now)
            await history.look_back(client, look_back_seconds, patience=settings.interval_seconds / 2)
        if not history.seen:
            raise UnknownError(
                "NoData", f"Prometheus has no sample of any GPU from the last {window} s; is an exporter scraped?"
            )
        quiet_since = await self._match_pods(history, window)
        if self._driver.read().now >= history.last + window:
            raise UnknownError("Timeout", f"Prometheus's answer was over {window} s old when it had been read.")
        return Utilization(history.last, history.last + window, quiet_since)

    async def _match_pods(self, history: History, window: int) -> dict[str, float]:
        quiet_since: dict[str, float] = {}
        named = expected = False
        uids = list((await self._driver.settled()).accounts)
        for start in range(0, len(uids), _PODS_AT_ONCE):
            await asyncio.sleep(0)
            reader = await self._driver.settled()
            for account in filter(None, map(reader.accounts.get, uids[start : start + _PODS_AT_ONCE])):
                pod = account.pod
                if not pod.spec.node_name or not (gpus := _gpus_held(reader, account)):
                    continue
                # Names are reused, so a window that began before the pod got its node says nothing of it.
                earliest = pod.bound_at + window
                named = named or pod.key in history.seen
                expected = expected or (pod.status.phase == "Running" and earliest <= history.last)
                run = history.quiet.get(pod.key)
                if run and run.gpus >= gpus and earliest <= history.last:
                    quiet_since[pod.metadata.uid] = max(run.since, earliest)
        if expected and not named:
            raise UnknownError(
                "NoPodLabels",
                "Prometheus has samples of GPUs, but none names a running pod; "
                "check the exporter's pod labels, and for DRA its kubernetesDRA.enabled.",
            )
        return quiet_since


def _gpus_held(reader: Reader, account: Account) -> int | None:
    """Cards, partitions and shares count one each, as they have one series each. None if that is unknown."""
    count = 0
    for charges in reader.devices_held(account).values():
        for part in charges:
            devices = [total(use.devices for use in charge.gpus) for charge in part]
            if None in devices:
                return None
            count += max(filter(None, devices), default=0)
    return count

"""Asks the API server what is in force, with a dry run."""

from typing import NamedTuple

from gpuquota._api.names import NAME, NAMESPACE
from gpuquota._install.policies import EPOCH_PREFIX, PROBE, REACHED
from gpuquota._kube.causes import FENCED, Cause
from gpuquota._kube.client import ApiError, Client
from gpuquota._kube.resources import CONFIG_MAPS


class Probe(NamedTuple):
    """What a dry run showed to be in force."""

    # The epoch of the fence that is in force, if any is.
    epoch: str | None
    # Whether the API server called this revision of the webhooks, and got an answer.
    reached: bool


async def probe(client: Client, revision: str) -> Probe:
    """A dry run that the fence refuses. Policies load in order and the fence goes in last, so it vouches for all."""
    try:
        patch = {"metadata": {"labels": {PROBE: revision}}}
        await client.patch(CONFIG_MAPS.path(NAMESPACE, NAME), patch, dryRun="All", fieldManager=f"{EPOCH_PREFIX}probe")
    except ApiError as error:
        if error.cause is Cause.FENCED:
            epoch, _, rest = error.denial.removeprefix(f"{FENCED} ").partition(" ")
            return Probe(epoch, rest == REACHED)
        raise
    return Probe(None, False)

"""Keeps a config that would not load from reaching the replicas, which would crash at their next start."""

from gpuquota._api.core import ConfigMap
from gpuquota._api.errors import UserError
from gpuquota._api.names import CONFIG_SCHEMA
from gpuquota._install.config_schema import config_schema_digest
from gpuquota._install.objects import CONFIG_KEY
from gpuquota._manager.webhooks.protocol import Answer, Request
from gpuquota._manifests.config_file import parse_config


async def review_config(request: Request) -> Answer:
    settings, ours = request.read(ConfigMap), config_schema_digest()
    try:
        parse_config(settings.data.get(CONFIG_KEY, "").encode(), CONFIG_KEY)
    except UserError as error:
        if settings.metadata.annotations.get(CONFIG_SCHEMA, ours) == ours:
            return Answer.refuse(f"the manager could not start with this config: {error}", 422, "Invalid")
        return Answer(warnings=[f"this config is for another release, and the running one could not load it: {error}"])
    return Answer()

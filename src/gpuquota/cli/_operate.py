"""Commands that install and run the manager."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from gpuquota.api._errors import UserError
from gpuquota.cli._common import Cluster

if TYPE_CHECKING:
    from gpuquota.kube._client import Client

ConfigFile = Annotated[Path | None, Parameter(help="The manager's config file.")]


def install(
    *,
    image: Annotated[str | None, Parameter(help="The manager's image, built from the Dockerfile.")] = None,
    webhook_url: Annotated[str | None, Parameter(help="https://HOST:PORT of a manager outside the cluster.")] = None,
    config: ConfigFile = None,
    dry_run: Annotated[bool, Parameter(help="Print the objects as YAML, and touch no cluster.")] = False,
    cluster: Cluster = Cluster(),
) -> None:
    """Create or update the CRDs, the RBAC and the manager's Deployment."""
    from gpuquota.install import _install
    from gpuquota.install._objects import DEFAULT_IMAGE, Installation, installed_objects
    from gpuquota.kube._addresses import parse_webhook_url
    from gpuquota.manifests._config_file import checked_config_text
    from gpuquota.manifests._yaml import dump_documents

    if image and webhook_url:
        raise UserError("give --image for a manager in the cluster or --webhook-url for one outside, not both")
    url = None if webhook_url is None else f"https://{parse_webhook_url(webhook_url)}"
    installation = Installation(image or DEFAULT_IMAGE, url, checked_config_text(config) if config else None)
    if dry_run:
        print(dump_documents(installed_objects(installation)), end="")
        return

    async def work(client: "Client") -> None:
        async for line in _install.install(client, installation):
            print(line)

    cluster.run(work)
    if url:
        print(f"\nNow start the manager where the API server can reach it at {url}: gpuquota run")
    elif not image:
        print(f"\nThe Deployment uses the image {DEFAULT_IMAGE}. If your nodes lack it, pass --image.")


def run(
    *,
    webhook_address: Annotated[
        str | None, Parameter(help="HOST:PORT for the webhooks. Default :9443, or the port of the installed URL.")
    ] = None,
    http_address: Annotated[str, Parameter(help="HOST:PORT for /readyz, /healthz and /metrics.")] = ":8080",
    config: ConfigFile = None,
    cluster: Cluster = Cluster(),
) -> None:
    """Run the manager."""
    from gpuquota.kube._addresses import parse_address
    from gpuquota.manager._logging import log_as_json
    from gpuquota.manager._manager import run_manager
    from gpuquota.manifests._config_file import load_config

    settings = load_config(config)
    webhooks = parse_address(webhook_address, "--webhook-address") if webhook_address else None
    http = parse_address(http_address, "--http-address")
    log_as_json()
    cluster.run(lambda client: run_manager(client, settings, webhooks, http), service=True)


COMMANDS = (install, run)

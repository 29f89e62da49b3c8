"""Shell completion, for `gpuquota` and for `kubectl gpuquota`."""

from typing import TYPE_CHECKING, Literal

from cyclopts import App

from gpuquota._cli.common import Cluster

if TYPE_CHECKING:
    from cyclopts.completion import CompletionContext

    from gpuquota._kube.client import Client

_PATIENCE_SECONDS = 3


def script(app: App, shell: Literal["bash", "zsh", "fish"]) -> str:
    return app.generate_completion(prog_name="gpuquota", shell=shell)


def namespace_names(context: "CompletionContext") -> list[str]:
    return _names(context, "namespace")


def target_names(context: "CompletionContext") -> list[str]:
    kind, slash, _ = context.incomplete.partition("/")
    return [f"{kind}/{name}" for name in _names(context, kind)] if slash else _names(context, "pod")


def _names(context: "CompletionContext", kind: str) -> list[str]:
    import asyncio

    from gpuquota._api.config import Config
    from gpuquota._api.meta import Object
    from gpuquota._cli.targets import frameworks_named
    from gpuquota._kube.kinds import resource_of
    from gpuquota._kube.resources import NAMESPACES, PODS

    async def work(client: "Client") -> list[str]:
        if kind == "namespace":
            path = NAMESPACES.path()
        else:
            resource = next(map(resource_of, frameworks_named(kind, Config())), PODS)
            path = resource.path(context["--namespace"].raw or client.namespace)
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return [each.metadata.name for each in await client.list(path, Object)]

    return Cluster(kubeconfig=context["--kubeconfig"].raw, context=context["--context"].raw).run(work)


def for_kubectl(app: App, words: list[str]) -> str:
    """Candidates in the form that kubectl asks of a plugin: one a line, and then what the shell should do."""
    import io
    import os
    from contextlib import redirect_stdout

    os.environ["CYCLOPTS_COMPLETION_WORDS"] = "".join(f"{word}\x1f" for word in words or [""])
    with redirect_stdout(io.StringIO()) as answer:
        app(["__complete"], result_action="return_value")
    lines = answer.getvalue().partition("\x1fbegin\n")[2].split("\n")
    candidates = [line for line in lines if line and not line.startswith("\x1f")]
    return "\n".join([*candidates, ":0" if "\x1ffiles" in lines else ":4"])

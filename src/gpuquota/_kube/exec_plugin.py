"""Runs a kubeconfig's exec plugin as kubectl does."""

import asyncio
import base64
import math
import os
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from gpuquota._api.meta import Json, KubeStruct

_CLUSTER_FIELDS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
_EXTENSION = "client.authentication.k8s.io/exec"


class _Variable(KubeStruct, frozen=True):
    """An addition to the plugin's environment."""

    name: str
    value: str = ""


class _Plugin(KubeStruct, frozen=True):
    """A user's `exec`."""

    command: str
    api_version: str
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class Answer(KubeStruct, frozen=True):
    """The status of an ExecCredential."""

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None

    @property
    def expires(self) -> float:
        return self.expiration_timestamp.timestamp() if self.expiration_timestamp else math.inf


class _Credential(KubeStruct, frozen=True):
    """What a plugin prints."""

    api_version: str
    status: Answer


async def run_plugin(settings: Json, folder: Path, cluster: Json, authority: bytes) -> Answer:
    """`folder` is that of the kubeconfig. Raises ValueError with the cause of a failure."""
    try:
        plugin = msgspec.convert(settings, _Plugin)
    except msgspec.ValidationError as error:
        raise ValueError(f"exec: {error}") from None
    what = f"exec plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ValueError(f"{what} has interactiveMode Always, and standard input is not a terminal")

    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    environment = os.environ | {each.name: each.value for each in plugin.env or ()}
    try:
        # Its standard error is ours, since that is where it prompts.
        child = await asyncio.create_subprocess_exec(
            folder / plugin.command if os.sep in plugin.command else plugin.command,
            *plugin.args or (),
            env=environment | {"KUBERNETES_EXEC_INFO": request.decode()},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise ValueError(f"cannot run {what}: {error.strerror}. {plugin.install_hint}".removesuffix(". ")) from None
    try:
        output, _ = await child.communicate()
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        raise ValueError(f"{what} failed with exit code {child.returncode}")
    return _read_answer(output, plugin.api_version, what)


def _cluster_info(cluster: Json, authority: bytes) -> Json:
    info = {name: cluster[name] for name in _CLUSTER_FIELDS if cluster.get(name)}
    if authority:
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    extensions = (each.get("extension") for each in cluster.get("extensions") or () if each.get("name") == _EXTENSION)
    return info | {"config": next(extensions, None)}


def _read_answer(output: bytes, api_version: str, what: str) -> Answer:
    try:
        credential = msgspec.json.decode(output, type=_Credential)
    except msgspec.DecodeError as error:
        raise ValueError(f"{what} printed no ExecCredential: {error}") from None
    answer = credential.status
    if credential.api_version != api_version:
        raise ValueError(f"{what} answered in {credential.api_version}, and the kubeconfig asks for {api_version}")
    if bool(answer.client_certificate_data) != bool(answer.client_key_data):
        raise ValueError(f"{what} gave a certificate or a key without the other")
    if not (answer.token or answer.client_certificate_data):
        raise ValueError(f"{what} gave neither a token nor a certificate")
    return answer

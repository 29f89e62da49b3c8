"""Kubeconfigs of the kinds that people have, against the real API server."""

import asyncio
import base64
import json
import os
import pty
import sys
from contextlib import suppress

import pytest

from gpuquota._api.errors import UserError
from gpuquota._kube import kubeconfig
from gpuquota._kube.client import connect
from gpuquota._kube.resources import SERVICE_ACCOUNTS
from gpuquota._sandbox.sandbox import open_sandbox
from tests.cluster.harness import eventually

VERSION = "client.authentication.k8s.io/v1"
WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
# It notes what it was told, and prints the answer that lies beside it.
PLUGIN = """#!/bin/sh
cd "$(dirname "$0")"
echo "$KUBERNETES_EXEC_INFO" >> calls
if [ "$1" = prompt ]; then echo "Password:" >&2; read -r word; [ "$word" = sesame ] || exit 3; fi
cat answer
"""


@pytest.fixture(scope="module")
async def sandbox(binaries):
    async with open_sandbox(binaries, controllers=False) as sandbox:
        yield sandbox


@pytest.fixture
def write(sandbox, tmp_path):
    """Writes the admin's kubeconfig with these changes."""

    def write(user=None, cluster=None, plugin=None):
        config = json.loads(sandbox.plane.kubeconfig.read_text())
        config["clusters"][0]["cluster"] |= cluster or {}
        if plugin is not None:
            (tmp_path / "login").write_text(PLUGIN)
            (tmp_path / "login").chmod(0o700)
            settings = {"apiVersion": VERSION, "command": "./login", "interactiveMode": "IfAvailable"}
            config["users"][0]["user"] = {"exec": settings | plugin}
        config["users"][0]["user"] |= user or {}
        (tmp_path / "config").write_text(json.dumps(config))
        return tmp_path / "config"

    return write


@pytest.fixture
def answer(sandbox, tmp_path):
    """Has the plugin give this user's certificate, or else only the status."""

    def answer(name=None, **status):
        if name:
            user = json.loads(sandbox.plane.kubeconfig_for(name).read_text())["users"][0]["user"]
            for field, key in (
                ("clientCertificateData", "client-certificate-data"),
                ("clientKeyData", "client-key-data"),
            ):
                status[field] = base64.b64decode(user[key]).decode()
        (tmp_path / "answer").write_text(
            json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})
        )

    return answer


async def test_impersonation_gives_the_user_that_kubectl_gets(sandbox, write):
    path = write(
        {"as": "ann", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"example.com/team": ["x", "y"]}}
    )
    async with connect(path) as client:
        ours = json.loads(await client.request("POST", WHO_AM_I, {}))["status"]["userInfo"]
    theirs = await sandbox.run("kubectl", "--kubeconfig", path, "auth", "whoami", "-o", "json")
    assert ours == json.loads(theirs.out)["status"]["userInfo"]
    assert ours["username"] == "ann"


async def test_a_relative_plugin_is_told_what_kubectl_tells_it(sandbox, write, answer, tmp_path):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "gpus"}}
    path = write(cluster={"extensions": [extension]}, plugin={"provideClusterInfo": True, "interactiveMode": "Never"})
    await sandbox.client.apply(SERVICE_ACCOUNTS.manifest("robot", "kube-system"))
    account = await sandbox.plane.kubeconfig_for_account(sandbox.client, "kube-system", "robot")
    answer(token=json.loads(account.read_text())["users"][0]["user"]["token"])
    async with connect(path) as client:
        assert await client.user() == "system:serviceaccount:kube-system:robot"
    await sandbox.run("kubectl", "--kubeconfig", path, "auth", "whoami")
    ours, theirs, *_ = map(json.loads, filter(None, (tmp_path / "calls").read_text().splitlines()))
    assert ours == theirs
    assert ours["spec"]["cluster"]["config"] == {"audience": "gpus"}


async def test_a_plugin_runs_again_only_once_its_answer_has_expired(write, answer, tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "_REREAD_SECONDS", 0)
    answer("ann", expirationTimestamp="2001-01-01T00:00:00Z")
    async with connect(write(plugin={})) as client:
        answer("bob")
        await eventually(client.user, "bob")
        client._credentials._read_at -= 3600
        assert await client.user() == "bob"
    assert len((tmp_path / "calls").read_text().splitlines()) == 2


async def test_a_plugin_can_prompt_on_a_terminal(write, answer):
    answer("ann")
    path = write(plugin={"args": ["prompt"], "interactiveMode": "Always"})
    keyboard, terminal = pty.openpty()
    command = sys.executable, "-m", "gpuquota", "doctor", "--kubeconfig", path
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(*command, stdin=terminal, stdout=pipe, stderr=pipe)
    try:
        assert await child.stderr.readline() == b"Password:\n"
        os.write(keyboard, b"sesame\n")
        assert b'"ann"' in b"".join(await child.communicate())
    finally:
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"user": {"as-groups": ["a"]}}, "need a user to act as"),
        ({"user": {"auth-provider": {"name": "azure"}}}, "auth-provider azure is not supported"),
        ({"cluster": {"proxy-url": "socks5://proxy.invalid"}}, "proxy-url names a SOCKS proxy"),
        (
            {"plugin": {"command": "./absent", "installHint": "Ask Ann."}},
            "cannot run exec plugin ./absent: .* Ask Ann.",
        ),
        ({"plugin": {"interactiveMode": "Always"}}, "standard input is not a terminal"),
        ({"plugin": {"args": ["prompt"]}}, "failed with exit code 3"),
        ({"plugin": {"apiVersion": f"{VERSION}beta1"}}, "the kubeconfig asks for .*v1beta1"),
        ({"plugin": {}}, "neither a token nor a certificate"),
    ],
)
async def test_a_kubeconfig_that_cannot_be_used_says_why(write, answer, changes, cause):
    answer()
    with pytest.raises(UserError, match=cause):
        await kubeconfig.find_cluster(write(**changes))


async def test_a_running_client_keeps_its_context(write):
    path = write({"as": "ann"})
    async with connect(path) as client:
        config = json.loads(path.read_text())
        config["users"][0]["user"]["as"] = "bob"
        config["contexts"].append({"name": "other", "context": {"cluster": "sandbox"}})
        path.write_text(json.dumps(config | {"current-context": "other"}))
        client._credentials._read_at -= 3600
        assert await client.user() == "bob"


async def test_https_proxy_is_used(sandbox, write, monkeypatch):
    async def copy(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        if base64.b64encode(b"ann:sesame") not in await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        from_server, to_server = await asyncio.open_connection("127.0.0.1", sandbox.plane.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    # No proxy is used for a loopback address, so the cluster gets a name that only the proxy can reach.
    path = write(cluster={"server": "https://cluster.invalid", "tls-server-name": "localhost"})
    monkeypatch.setenv("NO_PROXY", "other.invalid")
    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        monkeypatch.setenv("HTTPS_PROXY", f"http://ann:sesame@{address}")
        async with connect(path) as client:
            assert await client.user() == "admin"
        monkeypatch.setenv("HTTPS_PROXY", f"http://ann:wrong@{address}")
        async with connect(path) as client:
            with pytest.raises(UserError, match=f"through the proxy http://{address}: it answered 407"):
                await client.user()

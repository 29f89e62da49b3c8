"""A webhook and gate remover with no rules and no guards: what HTTP alone costs a Python manager on this machine.

`benchmarks.cluster` starts it, with a kubeconfig and a port.
"""

import sys

import msgspec
import uvloop
from aiohttp import web

from gpuquota._api.core import Pod
from gpuquota._api.names import GATE
from gpuquota._kube.addresses import Address
from gpuquota._kube.client import Patch, connect
from gpuquota._kube.informer import Informer
from gpuquota._kube.resources import MUTATING_WEBHOOKS, PODS
from gpuquota._kube.work import Tasks, race
from gpuquota._manager.serving import serve
from gpuquota._manager.webhooks.protocol import Answer, _Review, encode_answer
from gpuquota._manager.webhooks.tls import ServingCertificate

ADD = Answer([{"op": "add", "path": "/spec/schedulingGates", "value": [{"name": GATE}]}])
LIFT = [{"op": "remove", "path": "/spec/schedulingGates"}]


async def gate(http):
    uid = msgspec.json.decode(await http.read(), type=_Review).request.uid
    return web.Response(body=encode_answer(uid, ADD), content_type="application/json")


async def main(kubeconfig, port):
    async with connect(kubeconfig) as client:
        certificate, tasks = ServingCertificate(client, "127.0.0.1", None), Tasks()
        await certificate.refresh()
        webhook = {
            "name": "bare.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": certificate.authority},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

        def on_change(pod, present):
            if present and pod.gated:
                tasks.start(client.patch(PODS.path_of(pod), LIFT, Patch.JSON))

        app = web.Application()
        app.router.add_post("/", gate)
        async with serve(app, Address("127.0.0.1", int(port)), certificate.context):
            await client.apply(MUTATING_WEBHOOKS.manifest("bare", webhooks=[webhook]))
            await race(tasks.run(), Informer(client, PODS, Pod, on_change).run())


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))

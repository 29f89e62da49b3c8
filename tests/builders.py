"""Manifests for tests, as users would write them."""

from gpuquota._api.names import API_VERSION, GANG, GANG_SIZE
from gpuquota._sandbox.fleet import A100, H100, L4, NVIDIA_DRIVER, dra_gpu, node, plugin_node, resource_slice

GI = 2**30
GPU = "nvidia.com/gpu"
PRODUCT = "nvidia.com/gpu.product"
GKE = "cloud.google.com/gke-accelerator"
ON_H100 = {PRODUCT: "NVIDIA-H100-80GB-HBM3"}
ON_L4 = {PRODUCT: "NVIDIA-L4"}


def manifest(api_version, kind, name, namespace=None, labels=None, annotations=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {"apiVersion": api_version, "kind": kind, "metadata": {k: v for k, v in metadata.items() if v}, **fields}


def names(pods):
    return {each["metadata"]["name"] for each in pods}


def namespace(name, labels=None):
    return manifest("v1", "Namespace", name, labels=labels)


def quota(gpus, name="quota", ns=None, **spec):
    """With no selector, it covers the namespace that it is created in."""
    return manifest(API_VERSION, "GPUQuota", name, ns, spec={"gpuCount": gpus, **spec})


def container(name="main", limits=None, requests=None, **fields):
    resources = {"limits": limits or {}, "requests": requests or {}}
    resources = {side: {key: str(value) for key, value in each.items()} for side, each in resources.items() if each}
    return {"name": name, "image": "app", "resources": resources, **fields}


def pod(name, gpus=1, ns=None, labels=None, annotations=None, limits=None, requests=None, **spec):
    main = container(limits=({GPU: gpus} if gpus else {}) | (limits or {}), requests=requests)
    return manifest("v1", "Pod", name, ns, labels, annotations, spec={"containers": [main], **spec})


def cpu_pod(name, cpu, **fields):
    return pod(name, **{"gpus": 0, **fields}, requests={"cpu": cpu})


def gang(name, size, members=None, **fields):
    marks = {"labels": {GANG: name}, "annotations": {GANG_SIZE: str(size)}}
    return [pod(f"{name}-{index}", **marks, **fields) for index in range(size if members is None else members)]


def budget(limit=None, name="budget", ns=None, **spec):
    return manifest(API_VERSION, "CostBudget", name, ns, spec=spec | ({} if limit is None else {"limitUSD": limit}))


def required(*terms):
    """Node affinity. Each term maps labels to their allowed values."""
    expressions = [[{"key": k, "operator": "In", "values": v} for k, v in term.items()] for term in terms]
    selector = {"nodeSelectorTerms": [{"matchExpressions": each} for each in expressions]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": selector}}


def workload(kind, name, template_pod, **spec):
    metadata = template_pod["metadata"]
    template = {
        "metadata": {
            "labels": {"app": name, **metadata.get("labels", {})},
            "annotations": metadata.get("annotations", {}),
        },
        "spec": template_pod["spec"] | ({"restartPolicy": "Never"} if kind == "Job" else {}),
    }
    if kind == "Job":
        return manifest("batch/v1", kind, name, metadata.get("namespace"), spec={"template": template, **spec})
    spec |= {"selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", kind, name, metadata.get("namespace"), spec=spec)


def priority_class(name, value, **fields):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def mixed_fleet():
    return [node("cpu"), plugin_node("h100", H100, 16), plugin_node("a100", A100, 16), plugin_node("l4", L4, 16)]


def dra_node(name, *cards):
    return [node(name), resource_slice(name, [dra_gpu(f"gpu-{index}", card) for index, card in enumerate(cards)])]


def is_product(word):
    return f"device.attributes['{NVIDIA_DRIVER}'].productName.contains('{word}')"


def ask(*expressions, device_class=NVIDIA_DRIVER, **fields):
    selectors = [{"cel": {"expression": each}} for each in expressions]
    return {"deviceClassName": device_class, **({"selectors": selectors} if selectors else {}), **fields}


def first_available(**alternatives):
    return {"firstAvailable": [{"name": name, **each} for name, each in alternatives.items()]}


def claim_spec(requests, **devices):
    requests = [each if "firstAvailable" in each else {"exactly": each} for each in requests]
    return {"devices": {"requests": [{"name": f"r{index}", **each} for index, each in enumerate(requests)], **devices}}


def claim(name, *requests, ns=None, labels=None, annotations=None, **devices):
    spec = claim_spec(requests, **devices)
    return manifest("resource.k8s.io/v1", "ResourceClaim", name, ns, labels, annotations, spec=spec)


def template(name, *requests, ns=None, **devices):
    return manifest(
        "resource.k8s.io/v1", "ResourceClaimTemplate", name, ns, spec={"spec": claim_spec(requests, **devices)}
    )


def claim_pod(name, *, claim=None, template=None, **fields):
    source = {"resourceClaimName": claim} if claim else {"resourceClaimTemplateName": template}
    return pod(name, **{"gpus": 0, **fields}, resourceClaims=[{"name": "gpu", **source}])


def counters(**values):
    return {name.replace("_", "-"): {"value": str(value)} for name, value in values.items()}


def partitioned_card():
    """The counter set of a 40Gi card, and the overlapping devices on it: the whole, two halves and a quarter."""

    def part(name, kind, gibibytes, processors, slices):
        device = dra_gpu(name, (A100[0], gibibytes * 1024))
        device["attributes"] |= {"type": {"string": kind}, "profile": {"string": name.partition("-")[0]}}
        taken = counters(
            memory=f"{gibibytes}Gi", multiprocessors=processors, **{f"memory_slice_{n}": 1 for n in slices}
        )
        return device | {"consumesCounters": [{"counterSet": "card", "counters": taken}]}

    whole = counters(memory="40Gi", multiprocessors=98, **{f"memory_slice_{n}": 1 for n in range(4)})
    devices = [
        part("whole", "gpu", 40, 98, range(4)),
        part("half-a", "mig", 20, 42, (0, 1)),
        part("half-b", "mig", 20, 42, (2, 3)),
        part("quarter", "mig", 10, 28, (0,)),
    ]
    return [{"name": "card", "counters": whole}], devices


def shareable_gpu(name="gpu-0", card=H100, **policy):
    device = dra_gpu(name, card) | {"allowMultipleAllocations": True}
    if policy:
        device["capacity"]["memory"]["requestPolicy"] = policy
    return device


def server(name, gpus=1, revision="abc", **fields):
    made = pod(name, gpus, labels={"pod-template-hash": revision}, **fields)
    made["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": f"web-{revision}", "controller": True}]
    return made


def gpu_nodes(count, gpus):
    return [plugin_node(f"n{index}", H100, gpus) for index in range(count)]

"""Rewrites a manifest of resource.k8s.io/v1 in the form of v1beta1."""

from copy import deepcopy


def v1beta1(manifest):
    if manifest["apiVersion"] != "resource.k8s.io/v1":
        return manifest
    manifest = deepcopy(manifest) | {"apiVersion": "resource.k8s.io/v1beta1"}
    spec = manifest["spec"].get("spec", manifest["spec"])
    if manifest["kind"] == "ResourceSlice":
        spec["devices"] = [{"name": each.pop("name"), "basic": each} for each in spec["devices"]]
    elif "devices" in spec:
        for request in spec["devices"]["requests"]:
            request |= request.pop("exactly", {})
    return manifest

"""Writes the chart's CRDs and RBAC from the objects that `gpuquota install` applies. Run it with `make chart`."""

from pathlib import Path

from gpuquota._api.meta import Json
from gpuquota._api.names import NAME, NAMESPACE
from gpuquota._install.admission import ADMISSION_OBJECTS
from gpuquota._install.objects import Installation, access_objects, installed_objects
from gpuquota._install.uninstall import RUNTIME_OBJECTS
from gpuquota._kube import resources as kinds
from gpuquota._manifests.yaml import dump_documents

FOLDER = Path(__file__).parent / NAME / "generated"

_HEADER = "# Written by `make chart`. Do not edit.\n"
_HOOK = f"{NAME}-cleanup"


def generated_files() -> dict[str, str]:
    objects = installed_objects(Installation())
    access = {each["kind"] for each in access_objects()}
    files = {
        "crds.yaml": [each for each in objects if each["kind"] == kinds.CRDS.kind],
        "rbac.yaml": [each for each in objects if each["kind"] in access],
        "cleanup-rbac.yaml": _cleanup_access(),
    }
    # One list to a file, since a template can parse that.
    return {name: _HEADER + dump_documents([content]) for name, content in files.items()}


def _cleanup_access() -> list[Json]:
    """What `gpuquota uninstall --leftovers` needs. The manager's own account is gone by then."""

    def rule(kind: kinds.Resource, verb: str, *names: str, subresource: str = "") -> Json:
        plural = f"{kind.plural}/{subresource}".removesuffix("/")
        named = {"resourceNames": list(names)} if names else {}
        return {"apiGroups": [kind.group], "resources": [plural], "verbs": [verb], **named}

    def binding(kind: kinds.Resource, role: kinds.Resource, namespace: str = "") -> Json:
        subjects = [{"kind": kinds.SERVICE_ACCOUNTS.kind, "name": _HOOK, "namespace": NAMESPACE}]
        reference = {"apiGroup": role.group, "kind": role.kind, "name": _HOOK}
        return kind.manifest(_HOOK, namespace, roleRef=reference, subjects=subjects)

    cluster_rules = [
        rule(kinds.PODS, "list"),
        rule(kinds.PODS, "patch"),
        rule(kinds.PODS, "patch", subresource="status"),
        *(rule(kind, "delete", *names) for kind, names in ADMISSION_OBJECTS.items()),
    ]
    own_rules = [
        rule(kinds.CONFIG_MAPS, "get", NAME),
        *(rule(kind, "delete", name) for kind, name in RUNTIME_OBJECTS.items()),
    ]
    return [
        kinds.SERVICE_ACCOUNTS.manifest(_HOOK, NAMESPACE),
        kinds.CLUSTER_ROLES.manifest(_HOOK, rules=cluster_rules),
        binding(kinds.CLUSTER_ROLE_BINDINGS, kinds.CLUSTER_ROLES),
        kinds.ROLES.manifest(_HOOK, NAMESPACE, rules=own_rules),
        binding(kinds.ROLE_BINDINGS, kinds.ROLES, NAMESPACE),
    ]


if __name__ == "__main__":
    for file_name, text in generated_files().items():
        (FOLDER / file_name).write_text(text)

"""Names that gpuquota puts on a cluster."""

GROUP = "inference.llmkube.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

NAME = "gpuquota"
NAMESPACE = "gpuquota-system"
USER = f"system:serviceaccount:{NAMESPACE}:{NAME}"

GATE = f"{GROUP}/gpu-quota"
ADMITTED = "QuotaAdmitted"

# Pod annotations. The guard policy lets nobody else write them.
RESERVATION = f"{GROUP}/quota-reservation"
WAITED_FOR = f"{GROUP}/quota-waited-for"
NARROWED_CLAIMS = f"{GROUP}/quota-narrowed-claims"
GUARDED_ANNOTATIONS = (RESERVATION, WAITED_FOR, NARROWED_CLAIMS)

# While a ConfigMap of this name exists in our namespace, the manager stands aside.
PAUSE = f"{NAME}-pause"

"""The versions of Kubernetes that gpuquota supports."""

import re

# The first to serve ValidatingAdmissionPolicy, on which the guard and the fence rest.
OLDEST_MINOR = 30


def minor_of(text: str) -> int | None:
    """From a version such as v1.34.3-gke.1, or a line that holds one."""
    match = re.search(r"v1\.([0-9]+)", text)
    return int(match[1]) if match else None

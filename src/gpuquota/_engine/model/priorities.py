from gpuquota._api.config import Config
from gpuquota._api.core import Pod

TIER_PRIORITIES = {"critical": 1_000_000, "high": 100_000, "normal": 10_000, "low": 1_000, "batch": 100}
_LLMKUBE_CLASSES = frozenset(f"llmkube-{tier}" for tier in TIER_PRIORITIES)


def effective_priority(pod: Pod, config: Config) -> int:
    name = pod.spec.priority_class_name
    if not name:
        return config.classless_priority
    return TIER_PRIORITIES[config.priority_tiers[name]] if name in config.priority_tiers else pod.spec.priority


def is_tier(class_name: str, config: Config) -> bool:
    """Whether a PriorityClass is on the scale that the priority of a pod with no class refers to."""
    return class_name in _LLMKUBE_CLASSES or class_name in config.priority_tiers

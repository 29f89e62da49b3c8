"""The manager with its fence off, to show that the checker can fail. The product has no such switch."""

from gpuquota.cli._main import main
from gpuquota.install._admission import fence_policy
from gpuquota.manager import _registration


def fence_that_only_answers_probes(epoch):
    policy, binding = fence_policy(epoch)
    constraints = policy["spec"]["matchConstraints"]
    constraints["resourceRules"] = [each for each in constraints["resourceRules"] if "configmaps" in each["resources"]]
    return [policy, binding]


if __name__ == "__main__":
    _registration.fence_policy = fence_that_only_answers_probes
    main()

"""The manager with its fence off, to show that the checker can fail. The product has no such switch."""

from gpuquota._install.policies import fence_policy
from gpuquota._manager.leader import registration
from tests.chaos.observed import main


def fence_that_only_answers_probes(epoch):
    policy, binding = fence_policy(epoch)
    constraints = policy["spec"]["matchConstraints"]
    constraints["resourceRules"] = [each for each in constraints["resourceRules"] if "configmaps" in each["resources"]]
    return [policy, binding]


if __name__ == "__main__":
    registration.fence_policy = fence_that_only_answers_probes
    main()

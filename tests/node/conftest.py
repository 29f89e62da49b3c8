import json
import os

import pytest

from tests.node.harness import NodeCluster
from tests.node.node import SETTINGS_VARIABLE, Node


@pytest.fixture(scope="session")
async def node():
    if SETTINGS_VARIABLE not in os.environ:
        pytest.exit("these tests run only through `make test-node`", returncode=2)
    async with Node(**json.loads(os.environ[SETTINGS_VARIABLE])).running() as node:
        yield node


@pytest.fixture
async def bare(node):
    """The node and a fresh namespace, with whatever release the last test left."""
    cluster = NodeCluster(node)
    await cluster.new_namespace()
    yield cluster
    await cluster.clean()
    for process in node.processes:
        assert process.running, process.log.read_text()[-6000:]


@pytest.fixture
async def cluster(bare):
    """The same, with the chart installed."""
    if (await bare.helm("status")).code:
        await bare.release("install")
    await bare.all_ready()
    return bare


@pytest.fixture
async def empty(bare):
    """The same, with no release."""
    if not (await bare.helm("status")).code:
        await bare.uninstall()
    return bare

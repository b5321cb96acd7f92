import pytest
from kubernetes import client, config


@pytest.fixture
def api(kindrs_cluster):
    return client.CoreV1Api(config.new_client_from_config(str(kindrs_cluster.kubeconfig)))


# Each run would find the others' namespace, if it did not get a clean cluster.
@pytest.mark.parametrize("colour", ["red", "green", "blue", "black"])
def test_a_namespace_keeps_its_label(api, colour):
    api.create_namespace({"metadata": {"name": "shop", "labels": {"colour": colour}}})
    assert api.read_namespace("shop").metadata.labels["colour"] == colour

from collections.abc import Iterator

import pytest

from api import stories
from api.served import Served
from support.deployment import Deployment
from support.servers import SharedServers


@pytest.fixture(scope="package")
def api(servers: SharedServers, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Served]:
    """A worker and the API, with `stories` told. A test that adds jobs uses a new organisation."""
    with Deployment(servers.env, tmp_path_factory.mktemp("api")) as deployment:
        deployment.setup().start_worker()
        served = Served.start(deployment)
        served.tell(*stories.march())
        deployment.run("close", "2025-03")
        served.tell(*stories.later())
        with served.client:
            yield served


@pytest.fixture(scope="package")
def acme(api: Served) -> str:
    return api.key("org-acme")

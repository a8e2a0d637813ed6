"""What an operator has at hand: outside tools, and the workers' and the API's HTTP endpoints."""

import http.client
import json
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from rftbill.local.ports import HOST
from rftbill.local.process import Child
from support.waiting import TIMEOUT_SECONDS, wait_until

ROOT = Path(__file__).parents[2]
SCENARIOS = ROOT / "tests" / "scenarios"


def tool(name: str) -> str:
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def succeed(*command: object, **options) -> str:
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=TIMEOUT_SECONDS, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def get(port: int, path: str) -> tuple[int, str]:
    """The status is 0 if nothing listens."""
    try:
        with closing(http.client.HTTPConnection(HOST, port, timeout=30)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
    except ConnectionError:
        return 0, ""


def ask(url: str, key: str, method: str, path: str, body: object = None) -> Any:
    """The JSON answer to a request under /v1/, which must succeed."""
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    with closing(
        http.client.HTTPConnection(url.removeprefix("http://"), timeout=TIMEOUT_SECONDS)
    ) as connection:
        connection.request(method, f"/v1/{path}", None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        answer = json.load(response)
    assert response.status == 200, answer
    return answer


def metrics_port(worker: Child) -> int:
    return int(wait_until(lambda: re.search(r":(\d+)/metrics", worker.output()), what="the metrics port")[1])

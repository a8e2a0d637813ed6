"""ClickHouse on loopback: the engine in the `chdb-core` wheel, serving its own HTTP and native protocols."""

import http.client
import os
import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from rftbill.local.ports import HOST
from rftbill.local.process import Child
from rftbill.local.server import Server

# Role `x` is the user `rftbill_x` in USERS_FILE, whose password is the server's `CLICKHOUSE_X_PASSWORD`.
ROLES = ("setup", "worker", "api", "operator", "finance", "grafana")
USERS_FILE = Path(__file__).with_name("clickhouse-users.xml")

# The listeners live as long as the query that opened them. It reads config.xml from the current folder,
# and so does importing chdb: hence the late change of folder.
_SERVE = """
import os, sys, chdb
os.chdir(sys.argv[1])
chdb._chdb.query(
    "SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP;"
    "SELECT sleep(1) FROM numbers(1e12) SETTINGS max_block_size = 1 FORMAT Null",
    "TabSeparated",
    path=os.path.abspath("data"),
)
"""


class LocalClickHouse(Server):
    """Changes to `config`, which is config.xml as nested dictionaries, take effect at the next `start`."""

    name = "ClickHouse"

    def __init__(self, directory: Path, http_port: int, tcp_port: int, passwords: Mapping[str, str]) -> None:
        super().__init__(directory, http_port, tcp_port)
        self.address = f"{HOST}:{http_port}"
        self.http_port = http_port
        self.tcp_port = tcp_port
        self.passwords = passwords
        self.config: dict[str, Any] = {
            "listen_host": HOST,
            "http_port": http_port,
            "tcp_port": tcp_port,
            "users_config": USERS_FILE,
            "logger": {"level": "warning", "console": "true"},
            "access_control_improvements": {"settings_constraints_replace_previous": "true"},
        }

    def login(self, role: str) -> str:
        return f"rftbill_{role}:{self.passwords[role]}"

    def url(self, role: str) -> str:
        return f"http://{self.login(role)}@{self.address}"

    def _launch(self) -> Child:
        root = _fill(Element("clickhouse"), self.config)
        indent(root)
        ElementTree(root).write(self.directory / "config.xml", encoding="utf-8")
        passwords = {f"CLICKHOUSE_{role.upper()}_PASSWORD": self.passwords[role] for role in ROLES}
        command = [sys.executable, "-P", "-c", _SERVE, str(self.directory)]
        # From the root folder, so that no config.xml of the user's is read on import.
        return Child(self.name, command, self.log, {**os.environ, **passwords, "TZ": "UTC"}, cwd=Path("/"))

    def _is_ready(self, process: Child) -> bool:
        # Any ClickHouse answers /ping. Only this one has this password and this folder.
        login = {"X-ClickHouse-User": "rftbill_setup", "X-ClickHouse-Key": self.passwords["setup"]}
        try:
            with closing(http.client.HTTPConnection(HOST, self.http_port, timeout=5)) as connection:
                connection.request("POST", "/", "SELECT path FROM system.disks FORMAT TSVRaw", login)
                return os.fsencode(self.directory / "data") in connection.getresponse().read()
        except (OSError, http.client.HTTPException):
            return False


def _fill(element: Element, content: object) -> Element:
    if isinstance(content, Mapping):
        for tag, inner in content.items():
            _fill(SubElement(element, tag), inner)
    else:
        element.text = str(content)
    return element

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
from rftbill.warehouse.users import users_xml

# The server opens its ports as `default`, which therefore cannot have a password.
_DEFAULT_USER = {
    # Every user's settings start from these. On little data, compiling a query costs more than it saves.
    "profiles": {
        "default": {
            "compile_expressions": 0,
            "compile_aggregate_expressions": 0,
            "compile_sort_description": 0,
        }
    },
    "users": {
        "default": {
            "password": "",
            "networks": {"ip": HOST},
            "profile": "default",
            "grants": {"query": "GRANT SYSTEM LISTEN ON *.*"},
        }
    },
}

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
    """Changes to `config` (config.xml as nested dictionaries) and to `databases` take effect at `start`."""

    name = "ClickHouse"

    def __init__(self, directory: Path, http_port: int, tcp_port: int, passwords: Mapping[str, str]) -> None:
        super().__init__(directory, http_port, tcp_port)
        self.address = f"{HOST}:{http_port}"
        self.http_port = http_port
        self.tcp_port = tcp_port
        self.passwords = passwords
        # Grants are fixed at the start. The prefix admits scratch databases, with no rules for single tables.
        self.databases = {"billing", "billing_*"}
        self.config: dict[str, Any] = {
            "listen_host": HOST,
            "http_port": http_port,
            "tcp_port": tcp_port,
            "users_config": directory / "users.xml",
            "logger": {"level": "warning", "console": "true"},
            "access_control_improvements": {"settings_constraints_replace_previous": "true"},
        }

    def login(self, role: str) -> str:
        return f"rftbill_{role}:{self.passwords[role]}"

    def url(self, role: str) -> str:
        return f"http://{self.login(role)}@{self.address}"

    def _launch(self) -> Child:
        _write_xml(self.directory / "config.xml", self.config)
        _write_xml(self.directory / "users.xml", _DEFAULT_USER)
        (self.directory / "users.d").mkdir(exist_ok=True)
        (self.directory / "users.d" / "rftbill.xml").write_text(users_xml(self.passwords, self.databases))
        command = [sys.executable, "-P", "-c", _SERVE, str(self.directory)]
        # From the root folder, so that no config.xml of the user's is read on import.
        return Child(self.name, command, self.log, {**os.environ, "TZ": "UTC"}, cwd=Path("/"))

    def _is_ready(self, process: Child) -> bool:
        # Any ClickHouse answers /ping. Only this one has this password and this folder.
        login = {"X-ClickHouse-User": "rftbill_setup", "X-ClickHouse-Key": self.passwords["setup"]}
        try:
            with closing(http.client.HTTPConnection(HOST, self.http_port, timeout=5)) as connection:
                connection.request("POST", "/", "SELECT path FROM system.disks FORMAT TSVRaw", login)
                return os.fsencode(self.directory / "data") in connection.getresponse().read()
        except (OSError, http.client.HTTPException):
            return False


def _write_xml(path: Path, content: Mapping[str, Any]) -> None:
    root = _fill(Element("clickhouse"), content)
    indent(root)
    ElementTree(root).write(path, encoding="utf-8")


def _fill(element: Element, content: object) -> Element:
    if isinstance(content, Mapping):
        for tag, inner in content.items():
            _fill(SubElement(element, tag), inner)
    else:
        element.text = str(content)
    return element

"""The first download of Kafka, from a Maven repository of one jar on loopback."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from jgo.maven import _core

from rftbill.errors import RftbillError
from rftbill.local import jars

CONTENT = b"the bytes of a jar"
JAR = jars.Jar(hashlib.sha256(CONTENT).hexdigest(), "org.example", "broker", "1.0")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/org/example/broker/1.0/broker-1.0.jar":
            self.send_error(404)
            return
        self.server.downloads += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.content)


@pytest.fixture
def repository(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.downloads = CONTENT, 0
        monkeypatch.setattr(_core, "DEFAULT_REMOTE_REPOS", {"test": f"http://127.0.0.1:{server.server_port}"})
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_progress_is_shown_only_the_first_time(repository):
    first, second = [], []
    [path] = jars.fetch([JAR], first.append)
    assert jars.fetch([JAR], second.append) == [path]
    assert path.read_bytes() == CONTENT
    assert "1/1 broker-1.0.jar" in first[-1]
    assert (second, repository.downloads) == ([], 1)


def test_two_first_starts_download_once(repository):
    both_found_it_missing = threading.Barrier(2, timeout=60)

    def say(message):
        if message.startswith("Downloading"):
            both_found_it_missing.wait()

    with ThreadPoolExecutor() as threads:
        fetched = list(threads.map(lambda _: jars.fetch([JAR], say)[0].read_bytes(), range(2)))
    assert (fetched, repository.downloads) == ([CONTENT, CONTENT], 1)


def test_a_damaged_jar_in_the_cache_is_replaced(repository):
    [path] = jars.fetch([JAR], print)
    path.write_bytes(CONTENT[:5])
    jars.fetch([JAR], print)
    assert path.read_bytes() == CONTENT


def test_a_jar_with_the_wrong_digest_is_not_kept(repository):
    repository.content = b"something else"
    with pytest.raises(RftbillError, match="wrong SHA-256"):
        jars.fetch([JAR], print)
    assert not list(jars.cache_directory().rglob("*.jar"))


def test_a_failed_download_says_what_to_do(repository):
    with pytest.raises(RftbillError, match=r"cannot download broker-2\.0\.jar .* check the network"):
        jars.fetch([JAR._replace(version="2.0")], print)

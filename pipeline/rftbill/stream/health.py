"""Serves /metrics, /healthz and /readyz, from a thread, so that they answer whatever the worker is doing."""

import logging
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from rftbill.errors import RftbillError
from rftbill.settings import Settings
from rftbill.stream import metrics

_STUCK_SECONDS = 60


class Health:
    def __init__(self, settings: Settings) -> None:
        self._problem, self._reported_at = "starting", time.monotonic()
        metrics.READY.set_function(lambda: not self.unready())
        health = self

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                status, content_type, body = health._answer(self.path.partition("?")[0])
                self.send_response(status)
                self.send_header("Content-Type", content_type)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                """Probes would flood the log."""

        try:
            server = ThreadingHTTPServer((settings.metrics_host, settings.metrics_port), Handler)
        except (OSError, OverflowError) as error:
            raise RftbillError(f"cannot serve metrics ({error}): check RFTBILL_METRICS_PORT") from None
        threading.Thread(target=server.serve_forever, args=(5,), daemon=True).start()
        address = f"http://{settings.metrics_host}:{server.server_port}"
        logging.getLogger(__name__).info("Metrics and health at %s/metrics, /healthz and /readyz", address)

    def report(self, problem: str) -> None:
        """The event loop calls this every second, with what keeps the worker from billing, if anything."""
        self._problem, self._reported_at = problem, time.monotonic()

    def dead(self) -> str:
        """An outage is no reason to restart a worker; a stuck event loop is."""
        silence = time.monotonic() - self._reported_at
        return f"stuck for {silence:.0f} s" if silence > _STUCK_SECONDS else ""

    def unready(self) -> str:
        return self.dead() or self._problem

    def _answer(self, path: str) -> tuple[int, str, bytes]:
        if path == "/metrics":
            return 200, CONTENT_TYPE_LATEST, generate_latest()
        if path not in ("/healthz", "/readyz"):
            return 404, "text/plain", b"not found\n"
        problem = self.dead() if path == "/healthz" else self.unready()
        return 503 if problem else 200, "text/plain; charset=utf-8", f"{problem or 'ok'}\n".encode()

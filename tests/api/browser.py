"""A real browser, and a proxy that ends TLS in front of the API."""

import http.client
import shutil
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import trustme
from playwright.sync_api import Error, Page

PATIENCE_MS = 60_000
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
_UNUSED_FEATURES = (
    # Chromium would draw its own toolbars for each test, at twice the cost of the page.
    "InitialWebUI,PreloadTopChromeWebUI,WebUIOmniboxAimPopup,WebUIOmniboxPopup,WebUIReloadButton",
    "SpareRendererForSitePerProcess",
    # This list replaces Playwright's, which keeps the browser off the network and its navigations plain.
    "AimEnabled,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,Translate",
    "AvoidUnnecessaryBeforeUnloadCheckSync,HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,PaintHolding",
)
LEAN = ["--disable-gpu", f"--disable-features={','.join(_UNUSED_FEATURES)}"]


def sign_in(page: Page, key: str, path: str = "") -> None:
    if path:
        page.goto(path)
    page.get_by_label("API key").fill(key)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()


def come_back_to(page: Page) -> None:
    """As when its tab is chosen again: it refreshes at once, and the test need not wait for the timer."""
    try:
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    except Error as error:
        if "context was destroyed" not in error.message:  # else its timer came first, and it is reloading
            raise


@contextmanager
def https_proxy(url: str) -> Iterator[str]:
    """The least helpful kind: it adds no header that tells the API of HTTPS."""

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            upstream = http.client.HTTPConnection(urlsplit(url).netloc)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.read())
            upstream.close()

        do_POST = do_GET

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

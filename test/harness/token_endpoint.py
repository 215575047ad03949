"""An OAuth token endpoint on loopback, for the listener OAUTH of SecuredCluster."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from harness.processes import LOOPBACK
from harness.secured_cluster import USER

CLIENT_ID, CLIENT_SECRET = "outbox", "client-secret-1"


def _build_unsigned_token(claims: dict[str, object]) -> str:
    parts = [base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none"}, claims)]
    return "".join(part.decode().rstrip("=") + "." for part in parts)


class _ClientCredentialsHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        login = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {login}" or form["grant_type"] != ["client_credentials"]:
            self._send_json(401, {"error": "invalid_client"})
            return
        now = int(time.time())
        claims: dict[str, object] = {"sub": USER, "iat": now - 1, "exp": now + 3600, "scope": form["scope"]}
        self._send_json(200, {"access_token": _build_unsigned_token(claims), "token_type": "Bearer"})

    def _send_json(self, status: int, body: dict[str, str]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


class TokenEndpoint(ThreadingHTTPServer):
    """Issues CLIENT_ID a token for any requested scope. `with` stops it."""

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _ClientCredentialsHandler)
        self.url = f"http://{LOOPBACK}:{self.server_port}/token"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

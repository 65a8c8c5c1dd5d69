"""A file server on loopback that can misbehave on request."""

import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.lstrip("/")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((name, start))
        server.user_agents.add(self.headers["User-Agent"])
        server.before_reply(name)
        fault = server.faults[name].pop(0) if server.faults[name] else None
        if fault == "drop":
            return
        status, body = (206 if start else 200), server.files.get(name, b"")[start:]
        if fault == "html":
            status, body = 200, b"<!DOCTYPE html><html>Please sign in</html>"
        elif fault == "no ranges":
            status, body = 200, server.files[name]
        elif isinstance(fault, int) or name not in server.files:
            status, body = fault or 404, server.error_body
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        for header in server.extra_headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "HEAD":
            return
        self.wfile.write(body[: len(body) * 2 // 3] if fault == "cut" else body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.faults, self.requests = {}, defaultdict(list), []
        self.extra_headers, self.before_reply = {}, lambda name: None
        self.user_agents = set()
        self.error_body = b""
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed on purpose."""

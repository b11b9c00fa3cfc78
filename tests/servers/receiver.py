"""A webhook receiver that keeps what it is sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver:
    """Set `status` to make it refuse, or clear `answering` to make it hang. It keeps only what it accepts.

    `status` may be a function of the decoded body.
    """

    def __init__(self):
        self.bodies, self.requests, self.status = [], [], 200
        self.answering = threading.Event()
        self.answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                receiver.requests.append((self.command, self.path, self.headers))
                receiver.answering.wait()
                status = receiver.status
                if callable(status):
                    status = status(json.loads(body)) if body else 200
                if body and status == 200:
                    receiver.bodies.append(json.loads(body))
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            do_GET = do_POST

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def notices(self, name="DamAlarm"):
        """The alerts that Alertmanager has passed on, in order."""
        return [alert for body in self.bodies for alert in body["alerts"] if alert["labels"]["alertname"] == name]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

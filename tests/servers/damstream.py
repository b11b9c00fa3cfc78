"""`damstream serve` and `damstream worker` as child processes, run as a user runs them."""

import json
import subprocess
import sys
import time
import urllib.error
import urllib.request

from tests.servers.process import Server

DAMSTREAM = (sys.executable, "-m", "damstream")
NO_ROUTE = "Alarms are sent to nobody"


def damstream(*arguments, **options):
    """Run a command to its end."""
    return subprocess.run([*DAMSTREAM, *map(str, arguments)], capture_output=True, text=True, **options)


def eventually(check, timeout=120):
    """The first true result of `check`."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.1)
    return result


class Service(Server):
    """`Service(folder, "serve", site_file, "--data", ...)`. Set `program` to run it under a wrapper."""

    def __init__(self, folder, *arguments, program=DAMSTREAM):
        super().__init__(folder)
        self.arguments, self.program = arguments, program
        self.url = f"http://{self.address}"

    def command(self):
        return [*self.program, *self.arguments, "--listen", self.address]

    def ready(self):
        return self.listening() and self.request("/readyz")[0] == 200

    def request(self, path, body=None, **headers):
        """The status and the body, decoded if it is JSON. With a body, it is a POST. `Content_Type=` sets a header."""
        headers = {"Content-Type": "application/json"} | {key.replace("_", "-"): text for key, text in headers.items()}
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(urllib.request.Request(self.url + path, data, headers), timeout=120)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.headers["Content-Type"] else text

    def records(self, path):
        status, body = self.request(path)
        assert status == 200, body
        return body["records"]

    def warnings(self):
        """Those of /healthz, but for the one that every service with no route has."""
        return [each for each in self.request("/healthz")[1]["warnings"] if not each.startswith(NO_ROUTE)]

    def metric(self, series):
        lines = self.request("/metrics")[1].splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"{series} ")), None)

"""Mosquitto, open or with TLS and a password."""

import getpass
import subprocess

from tests.servers.process import Server, program


class MosquittoServer(Server):
    """`secure=(user, password)` also makes a certificate for 127.0.0.1, at `certificate`."""

    def __init__(self, folder, *, secure=None, settings=()):
        super().__init__(folder)
        self.certificate = self.folder / "certificate.pem"
        lines = [
            f"listener {self.port} 127.0.0.1",
            f"user {getpass.getuser()}",
            "persistence true",
            f"persistence_location {self.folder}/",
            *settings,
            *(self._secure(*secure) if secure else ["allow_anonymous true"]),
        ]
        (self.folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")

    def _secure(self, user, password):
        key, passwords = self.folder / "key.pem", self.folder / "passwords"
        subprocess.run([program("mosquitto_passwd", "mosquitto"), "-b", "-c", passwords, user, password], check=True)
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        command = [program("openssl", "openssl"), *request.split(), "-keyout", key, "-out", self.certificate]
        subprocess.run(command, check=True, capture_output=True)
        return [f"certfile {self.certificate}", f"keyfile {key}", f"password_file {passwords}"]

    def command(self):
        return [program("mosquitto", "mosquitto"), "-c", self.folder / "mosquitto.conf"]

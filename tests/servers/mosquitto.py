"""Mosquitto, open or with TLS and a password."""

import getpass
import subprocess

import trustme

from tests.servers.process import Server, program


class MosquittoServer(Server):
    """`secure=(user, password)` turns TLS on, with a certificate from `authority`, whose own is at `certificate`."""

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
        own, passwords = self.folder / "broker.pem", self.folder / "passwords"
        subprocess.run([program("mosquitto_passwd", "mosquitto"), "-b", "-c", passwords, user, password], check=True)
        self.authority = trustme.CA()
        self.authority.cert_pem.write_to_path(self.certificate)
        self.authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
        return [f"cafile {self.certificate}", f"certfile {own}", f"keyfile {own}", f"password_file {passwords}"]

    def command(self):
        return [program("mosquitto", "mosquitto"), "-c", self.folder / "mosquitto.conf"]

"""Apache Kafka as one KRaft node. Maven fetches its jars on first use."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

from tests.servers.process import CACHE, Server, Unavailable, free_port, program

_POM = Path(__file__).with_name("pom.xml")
_JAVA = "Java 17 or newer (apt install default-jre-headless; brew install openjdk)"


def jars():
    folder = CACHE / f"kafka-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]}"
    if not folder.is_dir():
        maven = program(
            "mvn", f"Maven, which fetches Apache Kafka (apt install maven; brew install maven), and {_JAVA}"
        )
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
            _run(
                "Maven could not fetch Apache Kafka",
                maven,
                "-B",
                "-q",
                "-f",
                _POM,
                goal,
                f"-DoutputDirectory={scratch}/lib",
            )
            if not folder.is_dir():  # a parallel test run may have been quicker
                Path(scratch, "lib").rename(folder)
    return folder


def _run(failure, *command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{failure}:\n{(done.stdout + done.stderr)[-2000:]}")


class KafkaServer(Server):
    """`scram=(user, password, pem)` adds a listener at `secure_address` with TLS and SCRAM-SHA-512.

    `pem` is a file with the broker's key and certificate. `quick` starts in half the time and then runs more slowly:
    turn it off for benchmarks.
    """

    def __init__(self, folder, port=None, *, scram=None, quick=True, settings=None):
        super().__init__(folder, port)
        self.secure_address = f"127.0.0.1:{free_port()}"
        self._scram, self._quick = scram, quick
        self._properties = self.folder / "server.properties"
        self._properties.write_text("".join(f"{k}={v}\n" for k, v in (self._settings() | (settings or {})).items()))

    def _settings(self):
        controller = f"127.0.0.1:{free_port()}"
        listeners = f"PLAINTEXT://{self.address}" + (f",SASL_SSL://{self.secure_address}" if self._scram else "")
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "log.dirs": self.folder / "data",
            "log.cleaner.dedupe.buffer.size": 4 << 20,  # the default is a quarter of the heap
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
        }
        if self._scram:
            settings |= {
                "sasl.enabled.mechanisms": "SCRAM-SHA-512",
                "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                    "org.apache.kafka.common.security.scram.ScramLoginModule required;"
                ),
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": self._scram[2],
            }
        return settings

    def command(self):
        java = [program("java", _JAVA), "-Xmx512m", "-XX:+UseSerialGC", "-cp", f"{jars()}/*"]
        if self._quick:
            java.append("-XX:TieredStopAtLevel=1")
        if not (self.folder / "data" / "meta.properties").exists():
            users = ["--add-scram", "SCRAM-SHA-512=[name={},password={}]".format(*self._scram)] if self._scram else []
            tool = ["kafka.tools.StorageTool", "format", "-t", "damstream-test-cluster", "-c", self._properties]
            _run(f"Kafka's storage tool failed; it needs {_JAVA}", *java, *tool, *users)
        return [*java, "kafka.Kafka", self._properties]

    def ready(self):
        return "Kafka Server started" in self.output()

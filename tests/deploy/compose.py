"""docker-compose.yml as Compose reads it, and its services run as plain processes, with no Docker engine."""

import os
import re
import subprocess
import sys
from pathlib import Path
from string import Template

import psycopg
import yaml

from tests.servers import KafkaServer, PostgresServer, Server, free_port, postgres
from tests.servers.process import program
from tests.servers.redis import executable as redis_server

ROOT = Path(__file__).resolve().parents[2]
SECRETS = {
    "DAMSTREAM_TOKEN": "t0ken",
    "REDIS_PASSWORD": "r3dis",
    "ARCHIVE_PASSWORD": "4rch'/@ive",
    "ARCHIVE_READER_PASSWORD": "r3ader",
    "GRAFANA_PASSWORD": "gr4fana",
}


def compose_config(secrets=SECRETS, env_file=os.devnull):
    """By podman-compose, which is a Python package, and needs no engine for this."""
    arguments = ["--dry-run", "--env-file", env_file, "--profile", "demo", "config"]
    environment = {name: value for name, value in os.environ.items() if name not in [*SECRETS, "PROMETHEUS_TOKEN"]}
    command = [sys.executable, "-m", "podman_compose", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment | secrets, capture_output=True, text=True)


def services(secrets=SECRETS):
    done = compose_config(secrets)
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout)["services"]


def mounts(service):
    """Each target's source: a path in the checkout, or a volume's name."""
    pairs = (volume.split(":")[:2] for volume in service.get("volumes", []))
    return {target: ROOT / source if source.startswith(".") else source for source, target in pairs}


def _entry_point(name):
    """What the service's image would put before its command."""
    if name == "alertmanager":
        return [program("prometheus-alertmanager", "Debian's prometheus-alertmanager, or link `alertmanager` to it")]
    return []


class Stack:
    """Each service keeps its command, environment and files; only addresses and mounted paths are rewritten."""

    def __init__(self, folder, secrets):
        self.folder, self.services, self._ports = folder, services(secrets), {}

    def address(self, name, port):
        return f"127.0.0.1:{self._ports.setdefault((name, int(port)), free_port())}"

    def url(self, name):
        return f"http://{self.address(name, self._port(name))}"

    def volume(self, name):
        (self.folder / name).mkdir(exist_ok=True)
        return self.folder / name

    def _mounted(self, source):
        return self.folder / source.relative_to(ROOT) if isinstance(source, Path) else self.volume(source)

    def server(self, name):
        """Not yet started. It is ready when its own health check passes."""
        if name == "kafka":
            environment = self.environment(name).items()
            settings = {key.removeprefix("KAFKA_").lower().replace("_", "."): value for key, value in environment}
            return KafkaServer(self.folder / "run-kafka", self.host_port(name), settings=settings)
        return _Postgres(self) if name == "postgres" else _Container(self, name)

    def grafanas_connection(self):
        """To the archive, with what Grafana's data source and environment say."""
        sources = yaml.safe_load((ROOT / "deploy/grafana/datasource.yml").read_text())["datasources"]
        (source,) = (each for each in sources if each["uid"] == "archive")
        password = Template(source["secureJsonData"]["password"]).substitute(self.environment("grafana"))
        url = f"postgresql://{source['user']}@{self.rewrite('grafana', source['url'])}/{source['jsonData']['database']}"
        return psycopg.connect(url, password=password, sslmode=source["jsonData"]["sslmode"], autocommit=True)

    def run(self, name, **environment):
        """Run a service that ends by itself."""
        environment = os.environ | self.environment(name) | environment
        done = subprocess.run(self.command(name), env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def _port(self, name):
        return self.services[name].get("ports", ["6379"])[0].rpartition(":")[2]

    def host_port(self, name):
        return int(self.url(name).rpartition(":")[2])

    def rewrite(self, name, text):
        hosts = "|".join(map(re.escape, [*self.services, "0.0.0.0", "127.0.0.1"]))
        text = re.sub(
            rf"(?<![\w-])({hosts}):(\d+)", lambda m: self.address(m[1] if m[1] in self.services else name, m[2]), text
        )
        if name == "redis":  # which takes its host and its port apart
            text = re.sub(r"\b6379\b", str(self.host_port(name)), text).replace("0.0.0.0", "127.0.0.1")
        paths = {target: str(self._mounted(source)) for target, source in mounts(self.services[name]).items()}
        if name == "prometheus":
            paths |= {each.partition(":")[0]: str(self.volume("tmpfs")) for each in self.services[name]["tmpfs"]}
        return re.sub(rf"(?<![\w/.])({'|'.join(map(re.escape, paths))})\b", lambda m: paths[m[1]], text)

    def environment(self, name):
        own = {key: self.rewrite(name, str(value)) for key, value in self.services[name].get("environment", {}).items()}
        return own if name == "kafka" else own | {"PATH": os.pathsep.join([*self._programs(), os.environ["PATH"]])}

    def _programs(self):
        return [str(Path(sys.executable).parent), str(Path(redis_server()).parent)]

    def command(self, name):
        service = self.services[name]
        for source in mounts(service).values():
            if isinstance(source, Path):
                copy = self._mounted(source)
                (copy.parent if source.is_file() else copy).mkdir(parents=True, exist_ok=True)
                # Not the site files or the credentials, which are those of whoever runs this.
                for file in [source] if source.is_file() else [*source.glob("*.yml"), *source.glob("*.conf")]:
                    text = self.rewrite(name, file.read_text()).replace("_interval: 15s", "_interval: 1s")
                    (copy if source.is_file() else copy / file.name).write_text(text)
        words = [*service.get("entrypoint", []), *service["command"]]
        return _entry_point(name) + [self.rewrite(name, word) for word in words]


class _Container(Server):
    def __init__(self, stack, name):
        super().__init__(stack.folder / f"run-{name}", stack.host_port(name))
        self._command, self.environment = stack.command(name), stack.environment(name)
        self._check = [stack.rewrite(name, word) for word in stack.services[name]["healthcheck"]["test"][1:]]
        self.url = stack.url(name)

    def command(self):
        return self._command

    def ready(self):
        environment = os.environ | self.environment | {"no_proxy": "*"}
        return self.listening() and subprocess.run(self._check, env=environment, capture_output=True).returncode == 0


class _Postgres(PostgresServer):
    """Does what the image's entry point does: `initdb`, then each of the mounted scripts."""

    def __init__(self, stack):
        super().__init__(stack.folder / "run-postgres", stack.host_port("postgres"))
        service, self.environment = stack.services["postgres"], stack.environment("postgres")
        self._scripts = sorted(mounts(service)["/docker-entrypoint-initdb.d"].iterdir())
        self._check = [stack.rewrite("postgres", word) for word in service["healthcheck"]["test"][1:]]

    def _initialise(self, data):
        given = self.environment["POSTGRES_INITDB_ARGS"].split()
        initdb = [postgres.programs() / "initdb", "-D", data, "-U", "postgres", "--no-sync", *given]
        from_a_pipe = ["bash", "-c", '"$@" --pwfile <(echo "$POSTGRES_PASSWORD")', "bash", *initdb]
        subprocess.run(from_a_pipe, env=self.environment, check=True, capture_output=True, **self.options)

    def start(self):
        super().start()
        psql = [postgres.programs() / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", f"postgresql://postgres@{self.address}"]
        for script in self._scripts:
            environment = self.environment | {"PGPASSWORD": self.environment["POSTGRES_PASSWORD"]}
            subprocess.run([*psql, "-f", script], env=environment, check=True)
        subprocess.run([postgres.programs() / self._check[0], *self._check[1:]], check=True)
        return self

"""What can be told from the deployment's files without running them."""

import json
import re
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.deploy.compose import ROOT, SECRETS, compose_config, mounts, services
from tests.servers.process import program


def test_the_file_follows_the_compose_specification():
    (schema,) = (file for file in files("check-jsonschema") if file.name == "compose-spec.json")
    document = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
    jsonschema.validate(document, json.loads(schema.read_text()))
    for name, service in document["services"].items():
        assert set(service.get("depends_on", ())) <= set(document["services"]), name
        assert {each for each in mounts(service).values() if isinstance(each, str)} <= set(document["volumes"]), name


def test_prometheus_uses_the_shared_token_until_it_is_given_its_own():
    assert services()["prometheus"]["environment"] == {"TOKEN": SECRETS["DAMSTREAM_TOKEN"]}


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_refuses_to_start_without_a_secret(missing):
    done = compose_config(SECRETS | {missing: ""})
    assert done.returncode != 0
    assert missing in done.stderr


def test_the_documented_command_writes_the_secrets_that_compose_needs(tmp_path):
    (command,) = re.findall(r"^\(umask .*\)$", (ROOT / "docs/deploy.md").read_text(), re.MULTILINE)
    subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True)
    secrets = tmp_path / ".env"
    assert secrets.stat().st_mode & 0o077 == 0
    assert compose_config({}, secrets).returncode == 0
    subprocess.run(["sh", "-c", command], cwd=tmp_path, capture_output=True, input=(before := secrets.read_bytes()))
    assert secrets.read_bytes() == before  # a second run must not lock the owner out of Grafana


def test_services_are_pinned_checked_kept_and_on_loopback():
    for name, service in services().items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+|^postgres:\d+\.\d+", service["image"]), name
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", [])), name
        assert all(source.exists() for source in mounts(service).values() if isinstance(source, Path)), name
        if "profiles" not in service:
            assert service["healthcheck"]["test"] and service["restart"] == "unless-stopped", name
            assert any(isinstance(source, str) for source in mounts(service).values()), name


def test_the_image_is_built_only_from_files_that_reach_the_builder():
    lines = (ROOT / "deploy/Dockerfile").read_text().splitlines()
    copied = {word for line in lines if re.match(r"COPY [^-]", line) for word in line.split()[1:-1]}
    allowed = set(re.findall(r"^!(.+)", (ROOT / "deploy/Dockerfile.dockerignore").read_text(), re.MULTILINE))
    assert copied == allowed
    assert all((ROOT / path).exists() for path in copied)


def test_the_alerting_rules_fire_when_they_should_and_only_then():
    promtool = program("promtool", "Prometheus (apt install prometheus)")
    cases = Path(__file__).with_name("rules.yml")
    done = subprocess.run([promtool, "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rules = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/rules.yml").read_text())
    assert set(rules) == set(re.findall(r"alertname: (\w+)", cases.read_text()))
    assert sorted(rules) == sorted(re.findall(r"^\| `(Damstream\w+)`", (ROOT / "docs/deploy.md").read_text(), re.M))


def test_the_unit_hides_no_folder_that_may_be_watched():
    """By systemd.exec(5), these make a folder look empty or closed, where the others make it read-only."""
    settings = dict(re.findall(r"^(\w+)=(.*)", (ROOT / "deploy/damstream.service").read_text(), re.MULTILINE))
    assert settings["ProtectHome"] == "read-only"
    assert not {"PrivateTmp", "DynamicUser", "InaccessiblePaths", "TemporaryFileSystem", "RootDirectory"} & set(
        settings
    )


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "damstream.service"
    text = (ROOT / "deploy/damstream.service").read_text()
    unit.write_text(text.replace("/opt/damstream/bin", str(Path(sys.executable).parent)))
    done = subprocess.run([program("systemd-analyze", "systemd"), "verify", unit], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

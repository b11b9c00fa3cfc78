"""TLS, logins and tokens against the real servers, and secrets kept out of sight."""

import subprocess

import pytest

from tests.servers import KafkaServer, RedisServer
from tests.servers.damstream import damstream, eventually
from tests.servers.process import program
from tests.service.dams import START, action, site_file
from tests.service.topics import Topics

SECRET = "s3cr3t"  # every password here has it


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, and a file with both it and its key."""
    folder = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl", "OpenSSL"), *request.split(), "-keyout", "key.pem", "-out", "ca.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "both.pem").write_text((folder / "key.pem").read_text() + (folder / "ca.pem").read_text())
    return folder / "ca.pem", folder / "both.pem"


@pytest.fixture(scope="module")
def secure_kafka(tmp_path_factory, certificate):
    with KafkaServer(tmp_path_factory.mktemp("kafka"), scram=("dam", f"kafka{SECRET}", certificate[1])) as server:
        yield server


@pytest.fixture(scope="module")
def secure_redis(tmp_path_factory, certificate):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    server.settings |= {"port": 0, "tls-port": server.port, "tls-auth-clients": "no", "requirepass": f"redis{SECRET}"}
    server.settings |= {"tls-cert-file": certificate[0], "tls-key-file": certificate[1]}
    with server:
        yield f"rediss://:redis{SECRET}@{server.address}?ssl_ca_certs={certificate[0]}"


@pytest.fixture
def readings(tmp_path):
    (tmp_path / "r.csv").write_text("time,P1\n" + "".join(f"{START + 86_400 * n},{50 + n % 7}\n" for n in range(40)))
    return tmp_path / "r.csv"


def test_a_worker_and_its_clients_log_in_over_tls(tmp_path, start, secure_kafka, secure_redis, certificate, readings):
    site = site_file(tmp_path)
    environment = {
        "DAMSTREAM_SITES": str(site),
        "DAMSTREAM_KAFKA": secure_kafka.secure_address,
        "DAMSTREAM_KAFKA_CA": str(certificate[0]),
        "DAMSTREAM_KAFKA_USER": "dam",
        "DAMSTREAM_KAFKA_PASSWORD": f"kafka{SECRET}",
        "DAMSTREAM_REDIS": secure_redis,
        "DAMSTREAM_TOKEN": f"token{SECRET}",
    }
    service = start("worker", environment=environment)
    sent = damstream("send", site, readings, "--history", env=environment)
    assert "Model 1 is in use" in sent.stdout, sent.stderr
    eventually(lambda: Topics(secure_kafka.address, "dam").read("regions"))

    command, bearer = action("out_of_service", point="P1"), f"Bearer token{SECRET}"
    assert service.request("/commands", command)[0] == service.request("/sites")[0] == 401
    assert service.request("/commands", command, Authorization=bearer, Content_Type="text/plain")[0] == 415
    assert service.request("/commands", command, Authorization=bearer)[0] == 200

    shown = [service.request(path, Authorization=bearer) for path in ("/metrics", "/healthz", "/sites", "/")]
    assert service.stop() == 0
    assert SECRET not in f"{shown} {service.output()} {sent} {damstream('worker', '--help', env=environment)}"


@pytest.mark.parametrize(("password", "trusted"), [(f"wrong{SECRET}", True), (f"kafka{SECRET}", False)])
def test_a_wrong_login_or_an_unknown_broker_gives_one_message(
    tmp_path, secure_kafka, certificate, readings, password, trusted
):
    login = "--kafka", secure_kafka.secure_address, "--kafka-user", "dam", "--kafka-password", password
    sent = damstream(
        "send", site_file(tmp_path), readings, *login, *(("--kafka-ca", certificate[0]) if trusted else ())
    )
    assert sent.returncode == 1 and "check the address, TLS and login" in sent.stderr
    assert SECRET not in sent.stderr and "Traceback" not in sent.stderr


@pytest.mark.parametrize(
    ("spoil", "status", "said"),
    [
        (lambda url: url.replace(":redis", ":wrong"), 2, "refused the user or password"),
        (lambda url: url.partition("?")[0], 1, "certificate verify failed"),
        (lambda url: url.replace("@", "/x@"), 2, "percent-encode"),
    ],
    ids=["password", "certificate", "url"],
)
def test_a_wrong_redis_url_gives_one_message(tmp_path, kafka, secure_redis, spoil, status, said):
    refused = damstream("worker", site_file(tmp_path), "--kafka", kafka, "--redis", spoil(secure_redis), timeout=60)
    assert refused.returncode == status and said in refused.stderr
    assert SECRET not in refused.stderr and "Traceback" not in refused.stderr

"""One Alertmanager, with clustering off, that passes every notification on to a webhook."""

import json
from urllib.request import urlopen

from tests.servers.process import Server, program


class AlertmanagerServer(Server):
    """Its timers are the defaults scaled down: one second here stands for five minutes."""

    def __init__(self, folder, receiver, *, group_wait="1s", group_by=("...",), inhibit_rules=()):
        super().__init__(folder)
        self.url = f"http://{self.address}"
        config = {
            "global": {"resolve_timeout": "1s"},
            "route": {"receiver": "people", "group_by": group_by, "group_wait": group_wait, "group_interval": "1s"},
            "inhibit_rules": inhibit_rules,
            "receivers": [{"name": "people", "webhook_configs": [{"url": receiver, "send_resolved": True}]}],
        }
        (self.folder / "config.yml").write_text(json.dumps(config))

    def command(self):
        return [
            program("prometheus-alertmanager", "Debian's prometheus-alertmanager, or link `alertmanager` to that name"),
            f"--config.file={self.folder / 'config.yml'}",
            f"--storage.path={self.folder / 'data'}",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
        ]

    def get(self, path):
        with urlopen(f"{self.url}/api/v2/{path}", timeout=10) as response:
            return json.load(response)

    def firing(self, name="DamAlarm"):
        return [alert for alert in self.get("alerts") if alert["labels"]["alertname"] == name]

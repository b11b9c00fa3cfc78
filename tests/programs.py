"""The programs that the tests run. As a script, it names all that are missing; it needs only the standard library."""

import shutil
import sys
from importlib.util import find_spec

# The first is preferred: a whole browser spends a second of CPU on each new window.
BROWSERS = "chromium-headless-shell|chromium|chromium-browser|google-chrome"
# Each Debian package, and its programs. Names parted by | stand for one another.
PACKAGES = {
    "default-jdk-headless": "java",
    "maven": "mvn",
    "redis-server": "redis-server redis-cli",
    "postgresql": "postgres|pg_ctlcluster",  # Debian keeps the first off the PATH
    "mosquitto": "mosquitto mosquitto_passwd",
    "prometheus": "prometheus promtool",
    "prometheus-alertmanager": "prometheus-alertmanager",
    "chromium-headless-shell": BROWSERS,
    "systemd": "systemd-analyze",
    "openssl": "openssl",
    "wget": "wget",
}


def missing():
    """What is lacking, by the package that has it."""
    lacking = {
        package: absent
        for package, programs in PACKAGES.items()
        if (absent := [names for names in programs.split() if not any(map(shutil.which, names.split("|")))])
    }
    return lacking if find_spec("ensurepip") else {"python3-venv": ["Python's venv module"]} | lacking


def main():
    lacking = missing()
    if sys.argv[1:] == ["--packages"]:
        print(*lacking)
    elif lacking:
        listed = "".join(f"  {', '.join(names).replace('|', ' or ')}\n" for names in lacking.values())
        sys.exit(
            f"The tests run real servers and a browser, and these are not on the PATH:\n{listed}"
            f"On Debian: sudo apt-get install {' '.join(lacking)}"
        )


if __name__ == "__main__":
    main()

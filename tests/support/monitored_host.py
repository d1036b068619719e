"""A throw-away host with a site's own Prometheus and Alertmanager running, and a repository in NVIDIA's names.

The servers and apt are real. The packages hold NVIDIA's unit names and paths, and an exporter that shows its arguments.
"""

import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import yaml

from tests.support import systemd_host
from tests.support.commands import ROOT, SCRIPTS, execute, until
from tests.support.servers import free_port, http_server, listens

PROMETHEUS = """\
# The site's own.
global:
  scrape_interval: 1m
rule_files:
  # - "first_rules.yml"
  - own_rules.yml
alerting:
  alertmanagers:
  - static_configs:
    - targets: ['127.0.0.1:{alertmanager}']
scrape_configs:
  - job_name: own
    basic_auth: {{username: site, password: s3cret-of-the-site}}
"""
ALERTMANAGER = """\
route:
  receiver: people
  routes:
  - {receiver: audit, continue: true, matchers: [team=storage]}
receivers:
- name: audit
- name: people
  webhook_configs:
  - url: http://127.0.0.1:%d/people
    http_config: {authorization: {credentials: "s3cret {{ 6 * 7 }}"}}
"""
_EXPORTER = f"""\
#!{Path(sys.executable).resolve()}
import http.server, os, sys
options = dict(it.split("=", 1) for it in sys.argv[1:])
open(options["--collectors"]).close()
page = 'DCGM_FI_DEV_GPU_TEMP{{UUID="GPU-1",hostname="%s"}} 40\\n' % os.environ["NODE_NAME"]
page += 'DCGM_FI_DEV_ROW_REMAP_FAILURE{{UUID="GPU-1",hostname="%s"}} 1\\n' % os.environ["NODE_NAME"]
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"# {{sys.argv[1:]}}\\n{{page}}".encode())
host, port = options["--address"].split(":")
http.server.HTTPServer((host, int(port)), Handler).serve_forever()
"""
_UNITS = "usr/lib/systemd/system"
_PACKAGES = {
    "datacenter-gpu-manager-4-cuda13": {f"{_UNITS}/nvidia-dcgm.service": "[Service]\nExecStart=/bin/sleep 600\n"},
    "datacenter-gpu-manager-exporter": {
        "usr/bin/dcgm-exporter": _EXPORTER,
        f"{_UNITS}/nvidia-dcgm-exporter.service": "[Service]\nUser=root\nExecStart=/usr/bin/dcgm-exporter\n",
    },
}


class Site:
    def __init__(self, host, folder, service_url, requests):
        self.host, self.folder, self.service_url, self.requests = host, folder, service_url, requests
        self.command = (SCRIPTS / "ansible-playbook", ROOT / "playbooks/deploy_monitoring.yml")
        self.ports = {name: free_port() for name in ("exporter", "prometheus", "alertmanager")}

    def write(self, path, text, mode="644"):
        script = 'umask 022; mkdir -p "$(dirname "$1")"; cat >"$1"; chmod "$2" "$1"'
        execute(*self.host.enter, "sh", "-ec", script, "sh", path, mode, stdin=text, check=True)

    def get(self, server, path):
        return httpx.get(f"http://127.0.0.1:{self.ports[server]}{path}", timeout=30)

    def play(self, *options, status=0, **changes):
        variables = {
            "ansible_connection": "local",
            "ansible_host": "127.0.0.1",
            "ansible_become": False,
            "ansible_pipelining": True,
            # The one that has apt's bindings.
            "ansible_python_interpreter": "/usr/bin/python3",
            "dcgm_exporter_address": "127.0.0.1",
            "dcgm_exporter_port": self.ports["exporter"],
            "monitoring_token": "s3cret-of-the-sender",
            "monitoring_service_url": self.service_url,
            **{f"monitoring_{it}_url": f"http://127.0.0.1:{self.ports[it]}" for it in ("prometheus", "alertmanager")},
        }
        groups = {name: {"hosts": {"head": None}} for name in ("prometheus", "alertmanager", "grafana")}
        inventory = {"all": {"vars": variables | changes}, "gpu_nodes": {"hosts": {"gpu01": None}}, **groups}
        (self.folder / "hosts.yml").write_text(yaml.safe_dump(inventory))
        argv = (*self.command, "-i", self.folder / "hosts.yml")
        # Under a strict umask, as on hardened hosts.
        done = execute(*self.host.enter, *argv, "--diff", "-vvv", *options, umask=0o077)
        output = done.stdout + done.stderr
        assert done.returncode == status, output[-5000:]
        assert "s3cret" not in output
        return output

    def offer_packages(self):
        repository, listing = "/opt/repository", []
        for name, files in _PACKAGES.items():
            control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: tests\nDescription: A stand-in\n"
            for path, text in {"DEBIAN/control": control, **files}.items():
                self.write(f"{repository}/{name}/{path}", text, "755" if text.startswith("#!") else "644")
            self.host.run("dpkg-deb", "--build", "-Znone", f"{repository}/{name}")
            size = self.host.run("stat", "--format=%s", f"{repository}/{name}.deb")
            digest = self.host.run("sha256sum", f"{repository}/{name}.deb").split()[0]
            listing.append(f"{control}Filename: ./{name}.deb\nSHA256: {digest}\nSize: {size}")
        self.write(f"{repository}/Packages", "\n".join(listing))
        # apt then knows of nothing else, which also makes it quick.
        self.host.run("sh", "-ec", "rm -rf /etc/apt/sources.list.d/* /var/lib/apt/lists/* /var/lib/dpkg/triggers/File")
        self.write("/var/lib/dpkg/status", "")
        self.write("/etc/apt/sources.list", f"deb [trusted=yes] file:{repository} ./\n")
        self.host.run("apt-get", "update")
        self.write("/usr/local/bin/nvidia-smi", "#!/bin/sh\necho 'CUDA Version    : 13.0'\n", "755")

    def start_servers(self):
        self.write("/etc/prometheus/prometheus.yml", PROMETHEUS.format(**self.ports))
        self.write("/etc/prometheus/own_rules.yml", "groups: []\n")
        self.write("/etc/prometheus/alertmanager.yml", ALERTMANAGER % httpx.URL(self.service_url).port, "640")
        self.host.run("chgrp", "prometheus", "/etc/prometheus/alertmanager.yml")
        self.host.run("mkdir", "-p", "/etc/grafana/provisioning/dashboards", "/etc/grafana/provisioning/datasources")
        self.host.run("install", "--directory", "--owner=prometheus", "/run/data")
        commands = {
            "prometheus": "prometheus --storage.tsdb.path=/run/data/tsdb",
            "alertmanager": "prometheus-alertmanager --cluster.listen-address= --storage.path=/run/data/am",
        }
        for name, command in commands.items():
            options = f"--config.file=/etc/prometheus/{name}.yml --web.listen-address=127.0.0.1:{self.ports[name]}"
            unit = command.split()[0]
            self.write(systemd_host.UNITS / f"{unit}.service", f"User=prometheus\nExecStart={command} {options}\n")
            self.host.run("systemctl", "start", unit)
            until(lambda name=name: listens(self.ports[name]) and self.get(name, "/-/ready").is_success)
        self.host.calls()


@contextmanager
def site(folder):
    """Its `requests` are those that reached the service's address."""
    requests = []

    def answer(request):
        requests.append(request)
        return 401 if "wrong" in request.headers.get("Authorization", "") else 200, b""

    with http_server(answer) as url, systemd_host.host([Path(sys.executable).resolve().parent, ROOT, SCRIPTS]) as host:
        made = Site(host, folder, url, requests)
        made.offer_packages()
        made.start_servers()
        yield made

"""deploy_monitoring.yml as it is shipped, on a throw-away host."""

import pytest

from tests.packaging.test_installs import install, uv
from tests.support import monitored_host
from tests.support.commands import ROOT, execute, until


def from_the_wheel(folder):
    uv("build", "--out-dir", folder / "dist", ROOT)
    return install(folder / "venv", "--constraint", ROOT / "constraints.txt", *folder.glob("dist/*.whl"))


def from_the_tarball_on_the_oldest_ansible_core(folder):
    scripts = install(folder / "venv", "ansible-core==2.18.*", "-r", ROOT / "meta/ee-requirements.txt")
    execute(scripts / "ansible-galaxy", "collection", "build", ROOT, check=True)
    execute(scripts / "ansible-galaxy", "collection", "install", *folder.glob("*.tar.gz"), check=True)
    return scripts


@pytest.mark.parametrize("installed", [from_the_wheel, from_the_tarball_on_the_oldest_ansible_core])
def test_a_fault_reaches_the_service(installed, tmp_path):
    scripts = installed(tmp_path)
    with monitored_host.site(tmp_path) as site:
        site.command = (scripts / "ansible-playbook", "gpu.runbooks.deploy_monitoring")
        assert str(ROOT / "playbooks") not in site.play()
        assert '"s3cret {{ 6 * 7 }}"' in site.host.run("cat", "/etc/prometheus/alertmanager.yml")
        until(lambda: any(it.path == "/api/v1/alertmanager" for it in site.requests), pause=0.5)
        site.play("-t", "export", monitoring_export=str(tmp_path / "exported"))
    assert "dcgm-exporter" in (tmp_path / "exported/scrape_configs/gpu-runbooks.yml").read_text()

"""deploy_monitoring.yml as it is shipped, on a throw-away host."""

from tests.packaging.test_installs import install
from tests.support import monitored_host
from tests.support.commands import ROOT, execute, until


def test_from_the_tarball_on_the_oldest_ansible_core_a_fault_reaches_the_service(tmp_path):
    scripts = install(tmp_path / "venv", "ansible-core==2.18.*", "-r", ROOT / "meta/ee-requirements.txt")
    execute(scripts / "ansible-galaxy", "collection", "build", ROOT, check=True)
    execute(scripts / "ansible-galaxy", "collection", "install", *tmp_path.glob("*.tar.gz"), check=True)
    with monitored_host.site(tmp_path) as site:
        site.command = (scripts / "ansible-playbook", "gpu.runbooks.deploy_monitoring")
        assert str(ROOT / "playbooks") not in site.play()
        assert '"s3cret {{ 6 * 7 }}"' in site.host.run("cat", "/etc/prometheus/alertmanager.yml")
        until(lambda: any(it.path == "/api/v1/alertmanager" for it in site.requests), pause=0.5)
        site.play("-t", "export", monitoring_export=str(tmp_path / "exported"))
    assert "dcgm-exporter" in (tmp_path / "exported/scrape_configs/gpu-runbooks.yml").read_text()

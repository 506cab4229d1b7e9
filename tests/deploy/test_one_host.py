"""The image's settings, the compose file and the systemd unit."""

import json
import re
import shlex

import yaml
from conftest import BIN, NEEDS_GPU, ROOT

from ..guides.snippets import snippets_of
from .programs import CHART, GUIDE, call
from .sandbox import ENTRYPOINT, HEALTHCHECK, VOLUMES, Container

COMPOSE = ROOT / "deploy/compose"
UNIT = ROOT / "deploy/systemd/sparsed.service"


def from_image(host, env=None, mounts=None):
    return Container(host, env or {}, {path: host.volume() for path in VOLUMES} | (mounts or {}))


def check_main_job(container, *flags):
    ctl = ["sparsectl", *flags]
    container.run(*ctl, "gen", "poisson2d", "--size=10", "-o", "/var/lib/sparsed/a.mtx")
    container.run(*ctl, "put", "/var/lib/sparsed/a.mtx", "--persist")
    container.run(*ctl, "spgemm", "@a", "@a", "-o", "@square")
    assert 'sparsed_batches_total{operation="spgemm"} 1' in container.metrics()


def published_servers():
    """The words of each `docker run -p` of the README and the guide."""
    text = "".join(s.text for page in (ROOT / "README.md", GUIDE) for s in snippets_of(page))
    lines = re.findall(r"(?m)^docker run .*", text.replace("\\\n", " "))
    return [words for line in lines if "-p" in (words := shlex.split(line, comments=True))]


def test_each_docker_run_serves_this_host_alone(host):
    assert published_servers()
    for words in published_servers():
        assert words[words.index("-p") + 1] == "127.0.0.1:7770:7770"
        flags = words[len(words) - words[::-1].index("sparsed") :]
        container = from_image(host)
        with container.serving(ENTRYPOINT + flags, HEALTHCHECK):
            check_main_job(container, "--server=127.0.0.1:7770")


def test_the_image_is_not_open_unless_told_to_be(host):
    assert "--insecure" in from_image(host).run(*ENTRYPOINT, status=1).stderr


def test_a_neighbour_with_the_sockets_gets_a_region(host):
    sockets = {"/run/sparsed": host.volume()}
    server = from_image(host, mounts=sockets)
    package = {"/package": ROOT / "client/python"}
    neighbour = Container(host, {"PYTHONPATH": "/package"}, sockets | package, ["/package"], {})
    program = """
import numpy, sparsed
with sparsed.connect("unix:/run/sparsed/sparsed.sock") as gpu:
    x = numpy.arange(2.0**22)
    assert (gpu.put(x).numpy() == x).all()
    print(open("/proc/self/maps").read())
"""
    with server.serving([*ENTRYPOINT, "--insecure"], HEALTHCHECK):
        assert "/memfd:" in neighbour.run("/usr/bin/python3", "-c", program).stdout


def compose(*files):
    words = [f"--file={COMPOSE / name}" for name in files]
    return json.loads(call("docker-compose", *words, "config", "--format=json").stdout)["services"]


def test_compose_publishes_on_loopback_and_can_ask_for_a_gpu():
    services = compose("compose.yaml", "gpu.yaml")
    assert [port["host_ip"] for s in services.values() for port in s["ports"]] == ["127.0.0.1"] * 2
    server = services["sparsed"]
    assert server["build"]["context"] == str(ROOT)
    assert server["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_the_server_of_compose_runs(host):
    service = compose("compose.yaml")["sparsed"]
    assert {volume["target"] for volume in service["volumes"]} == set(VOLUMES)
    container = from_image(host, service.get("environment"))
    with container.serving(ENTRYPOINT + service["command"], HEALTHCHECK):
        check_main_job(container)


def test_the_prometheus_of_compose_finds_its_files_and_the_server(tmp_path):
    for volume in compose("compose.yaml")["prometheus"]["volumes"]:
        if volume["type"] == "bind":
            (tmp_path / volume["target"].removeprefix("/etc/prometheus/")).symlink_to(
                volume["source"]
            )
    (group,) = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())["groups"]
    checked = call("promtool", "check", "config", "prometheus.yml").stdout
    assert f"{len(group['rules'])} rules found" in checked


def with_programs_installed(*command):
    words = ["--dev-bind", "/", "/", "--ro-bind", BIN, "/usr/local/bin"]
    return call("bwrap", *words, *command)


def test_systemd_accepts_the_unit():
    done = with_programs_installed("systemd-analyze", "verify", *UNIT.parent.glob("*.service"))
    assert "sparsed" not in done.stderr


def test_systemd_finds_the_unit_hardened():
    call("systemd-analyze", "security", "--offline=true", "--threshold=20", UNIT)


def test_systemd_makes_the_user(tmp_path):
    (tmp_path / "etc").mkdir()
    call("systemd-sysusers", f"--root={tmp_path}", UNIT.with_suffix(".sysusers"))
    (user,) = re.findall(r"(?m)^User=(.*)", UNIT.read_text())
    assert (tmp_path / "etc/passwd").read_text().startswith(f"{user}:")


def test_the_server_of_the_unit_runs(host):
    def values(key):
        return re.findall(rf"(?m)^{key}=(.*)", UNIT.read_text())

    env = dict(value.split("=", 1) for value in values("Environment"))
    env |= {} if NEEDS_GPU else {"SPARSED_BACKEND": "cpu"}
    paths = [f"/run/{values('RuntimeDirectory')[0]}", f"/var/lib/{values('StateDirectory')[0]}"]
    container = Container(host, env, {path: host.volume() for path in paths}, image_env={})
    with container.serving(values("ExecStart")[0].split(), ["sparsectl", "health"]):
        check_main_job(container, "--server=unix:/run/sparsed/sparsed.sock")

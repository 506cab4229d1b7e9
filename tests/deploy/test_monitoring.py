"""A real Prometheus scrapes a loaded server, and answers the dashboard and the alert rules."""

import json
import re
import secrets
import urllib.parse
from pathlib import Path

import numpy as np
import pytest
import yaml
from conftest import ROOT, wait_until

from sparsed.v1 import service_pb2 as service

from .programs import CHART, GUIDE, call, free_ports, serving
from .watched import Watched, batch, fetch

RULES = CHART / "monitoring/alerts.yaml"
RULE_TESTS = Path(__file__).with_name("alert_tests.yaml")
ALERTS = {
    rule["alert"]: rule["expr"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
}
DASHBOARD = json.loads((CHART / "monitoring/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def load(server, folder):
    """Moves every count. The three arrays do not fit in the server's memory together."""
    np.save(folder / "x.npy", np.ones(1 << 20))
    for name in "abc":
        server.ctl("put", folder / "x.npy", "--name", name)
    for name in "abc":
        assert (
            server.call("Execute", batch(f'steps {{ norm {{ x {{ name: "{name}" }} }} }}')).name
            == "OK"
        )
    server.ctl("get", "a", "-o", folder / "y.npy")
    assert server.call("Execute", batch('steps { norm { x { name: "d" } } }')).name == "NOT_FOUND"
    server.call("OpenSession", service.OpenSessionRequest(lease_seconds=600))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    token = secrets.token_hex()
    (folder / "tokens").write_text(f"{token} physics write\n")
    flags = ["--memory-limit=20MiB", "--host-memory-limit=1GiB", f"--tokens={folder}/tokens"]
    with Watched.start(folder, *flags, token=token) as server:
        yield server


@pytest.fixture(scope="module")
def api(server, tmp_path_factory):
    """Asks a Prometheus with the compose file's settings, which has seen the server under load."""
    folder = tmp_path_factory.mktemp("prometheus")
    config = yaml.safe_load((ROOT / "deploy/compose/prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(RULES)]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [server.scraped]
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (port,) = free_ports(1)

    def ask(path, **parameters):
        url = f"http://127.0.0.1:{port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        return json.loads(fetch(url))["data"]

    def has(query):
        check_running()
        try:
            return ask("query", query=query)["result"]
        except OSError:
            return False

    with serving(
        folder,
        "prometheus",
        f"--config.file={folder}/config.yaml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ) as check_running:
        wait_until(lambda: has("up == 1"))
        load(server, folder)
        wait_until(lambda: has("sparsed_sessions > 0 and on () sparsed_errors_total > 0"))
        yield ask


def test_every_query_of_the_dashboard_has_data(api, server):
    for query in QUERIES:
        filled = query.replace("$instance", server.scraped).replace("$__rate_interval", "5m")
        values = [float(sample["value"][1]) for sample in api("query", query=filled)["result"]]
        assert values, query
        assert np.isfinite(values).all(), query
        if "rate(" in query:
            assert max(values) > 0, query


def test_the_dashboard_finds_the_servers(api, server):
    variable = DASHBOARD["templating"]["list"][1]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert api(f"label/{label}/values", **{"match[]": metric}) == [server.scraped]


def test_every_series_that_an_alert_reads_exists(api, server):
    for expression in ALERTS.values():
        selectors = re.findall(r"\b(?:up|sparsed_\w+)(?:\{[^}]*\})?", expression)
        assert selectors
        for selector in selectors:
            # A server on a GPU has no series for the CPU.
            selector = selector.replace('backend="cpu"', 'backend=~"cpu|cuda"')
            assert api("query", query=selector)["result"], selector
    (group,) = api("rules")["groups"]
    assert [rule["health"] for rule in group["rules"]] == ["ok"] * len(ALERTS)
    assert not [rule["name"] for rule in group["rules"] if rule["state"] == "firing"]


def test_promtool_passes_the_metrics(api, server):
    lines = server.page().splitlines(keepends=True)
    call("promtool", "check", "metrics", input="".join(lines))


def test_promtool_passes_the_rules_and_their_tests():
    call("promtool", "check", "rules", RULES)
    call("promtool", "test", "rules", RULE_TESTS)
    assert set(re.findall(r"alertname: (\w+)", RULE_TESTS.read_text())) == set(ALERTS)


def test_the_guide_explains_every_alert_and_metric(server):
    guide = GUIDE.read_text()
    assert set(re.findall(r"`(Sparsed\w+)`", guide)) == {*ALERTS, "SparsedMissing"}
    served = re.findall(r"(?m)^# TYPE (sparsed_\w+)", server.page())
    assert set(re.findall(r"`(sparsed_\w+)`", guide)) == set(served)

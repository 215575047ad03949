"""The files in docs/monitoring/ work with Debian's Prometheus and SQL exporter."""

import json
import re
import urllib.error
import urllib.parse
import urllib.request

import pytest
from attached import STANDARD, attach

from harness import wait_until
from harness.cache import CHECKOUT
from harness.processes import LOOPBACK, find_free_port, run, spawn

FILES = CHECKOUT / "docs/monitoring"
TOPIC = "outbox.event.order"


def adapt(name, directory, replacements):
    """Copy a file with our own addresses and shorter times."""
    text = (FILES / name).read_text()
    for pattern, replacement in replacements.items():
        text, count = re.subn(pattern, replacement, text)
        assert count > 0, pattern
    (directory / name).write_text(text)
    return directory / name


class Prometheus:
    def __init__(self, db, directory, cleanup):
        exporter, self.address = (f"{LOOPBACK}:{find_free_port()}" for _ in range(2))
        url = f"postgres://outbox_monitor@{db.server.host}:{db.server.port}/{db.name}?sslmode=disable"
        queries = adapt("sql_exporter.yml", directory, {"postgres://.*": url, "15s": "250ms"})
        config = adapt("prometheus.yml", directory, {"localhost:9237": exporter, "15s": "500ms"})
        adapt("alerts.yml", directory, {r"for: \d+m": "for: 1s"})

        for program, file, address in (
            ("prometheus-sql-exporter", queries, exporter),
            ("prometheus", config, self.address),
        ):
            options = [f"--config.file={file}", f"--web.listen-address={address}"]
            if program == "prometheus":
                options.append(f"--storage.tsdb.path={directory / 'data'}")
            process = spawn([program, *options], directory / f"{program}.log")
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)

    def query(self, expression):
        """The labels and the value of each series; none while Prometheus starts."""
        url = f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
                return [
                    (each["metric"], float(each["value"][1])) for each in json.load(answer)["data"]["result"]
                ]
        except urllib.error.URLError as error:
            if getattr(error, "code", 503) != 503:
                raise
            return []

    def firing(self):
        return {labels["alertname"] for labels, _ in self.query('ALERTS{alertstate="firing"}')}


def test_alert_rules_pass_their_tests_and_each_has_one():
    run(["promtool", "check", "config", "prometheus.yml"], cwd=FILES)
    run(["promtool", "test", "rules", "alerts_test.yml"], cwd=FILES)
    alerts = re.findall(r"alert: (\w+)", (FILES / "alerts.yml").read_text())
    assert set(re.findall(r"- alertname: (\w+)", (FILES / "alerts_test.yml").read_text())) == set(alerts)


def test_metrics_follow_the_conventions_of_prometheus(db, kafka):
    kafka.create_topic(TOPIC)
    db.alter_outbox(max_size="1 GB")
    db.emit()
    db.wait_for("SELECT delivered = 1 FROM outbox_topics")

    lines, families = [], set()
    for name, labels, value, kind, description in db.fetch_rows("SELECT * FROM outbox_metrics()"):
        family = name.rpartition("_")[0] if kind == "histogram" else name
        if family not in families:
            families.add(family)
            lines += [f"# HELP {family} {description}", f"# TYPE {family} {kind}"]
        lines.append(
            f"{name}{{{','.join(f'{key}={json.dumps(text)}' for key, text in labels.items())}}} {value}"
        )
    run(["promtool", "check", "metrics"], input="\n".join(lines) + "\n")

    assert (
        set(
            re.findall(
                r"^\| `(outbox_\w+)` \| (?:gauge|counter|histogram)",
                (FILES.parent / "monitoring.md").read_text(),
                re.M,
            )
        )
        == families
    )


def test_dashboard_has_data_and_an_outage_fires_an_alert(empty_db, secured, tmp_path, cleanup):
    secured.create_topic(TOPIC)
    db = empty_db.install(secured, max_size="1 GB")
    db.execute("CREATE ROLE outbox_monitor LOGIN IN ROLE pg_monitor")
    prometheus = Prometheus(db, tmp_path, cleanup)

    def has_data(expression):
        db.emit()
        return any(value == pytest.approx(value) for _, value in prometheus.query(expression))

    variables = {"$database": db.name, "$outbox": ".*", "$__rate_interval": "1m"}
    for panel in json.loads((FILES / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            expression = re.sub(r"\$\w+", lambda found: variables[found[0]], target["expr"])
            wait_until(lambda expression=expression: has_data(expression), expression)
    wait_until(lambda: prometheus.firing() == set(), "calm")

    secured.kill()
    db.emit()
    wait_until(lambda: prometheus.firing() == {"OutboxNotDelivering"}, "the alert")
    [(labels, _)] = prometheus.query('ALERTS{alertname="OutboxNotDelivering"}')
    assert (labels["database"], labels["outbox"]) == (db.name, "public.outbox_log")

    secured.start()
    wait_until(lambda: prometheus.firing() == set(), "the alert to end")


def test_disabled_attach_trigger_fires_an_alert(db, tmp_path, cleanup):
    db.execute(f"{STANDARD}; CREATE ROLE outbox_monitor LOGIN IN ROLE pg_monitor")
    attach(db)
    prometheus = Prometheus(db, tmp_path, cleanup)

    db.execute("ALTER TABLE outbox DISABLE TRIGGER outbox_attach")
    wait_until(lambda: prometheus.firing() == {"OutboxAttachmentBroken"}, "the alert")
    db.execute("ALTER TABLE outbox ENABLE ALWAYS TRIGGER outbox_attach")
    wait_until(lambda: prometheus.firing() == set(), "the alert to end")

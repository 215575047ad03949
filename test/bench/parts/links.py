"""Network paths to Kafka other than plaintext loopback."""

from dataclasses import replace
from functools import partial

from bench import brokers, measures
from bench.brokers import Link
from bench.environment import Run
from bench.relays import Librdkafka, Outbox
from bench.results import Measurement

EVENTS = 300_000
CODECS = ["none", "lz4", "zstd"]


def links(run: Run) -> None:
    broker = run.env.broker
    paths = {
        "Loopback": run.link,
        "TLS": Link(broker, "TLS", broker.tls),
        "5 ms of round trip": Link(broker, "DISTANT"),
    }
    with run.catch_failure("starting 3 brokers"):
        paths["3 brokers, replication 3"] = Link(run.enter_context(brokers.create_plain_cluster(3)))
    pairs = {name: (Outbox(run, link=link), Librdkafka(run, link=link)) for name, link in paths.items()}

    with run.catch_failure("starting a standby"):
        primary = run.new_server()
        primary.start_standby()
        primary.configure({"synchronous_standby_names": "standby"})
        pairs["A synchronous standby"] = Outbox(run, server=primary), pairs["Loopback"][1]

    def drain(outbox: Outbox, baseline: Librdkafka) -> Measurement:
        return measures.compare_drain(outbox, baseline, run.scale_count(EVENTS))

    run.compare("Draining a backlog", {name: partial(drain, *pair) for name, pair in pairs.items()})
    latencies = {
        name: partial(measures.measure_latency, run, outbox, seconds=1.5)
        for name, (outbox, _) in pairs.items()
    }
    run.compare("Emit to consumer at 200/s", latencies)


def compression(run: Run) -> None:
    paths = {
        "loopback": (run.link, 2 * EVENTS),
        "5 ms": (Link(run.env.broker, "DISTANT"), EVENTS),
        "5 ms, 100 Mbit/s": (Link(run.env.broker, "NARROW"), EVENTS // 8),
    }

    def drain(outbox: Outbox, events: int) -> Measurement:
        return measures.measure_drain(outbox, run.scale_count(events))

    cases = {
        f"{name}, {codec}": partial(
            drain, Outbox(run, link=replace(link, options={"compression.type": codec})), events
        )
        for name, (link, events) in paths.items()
        for codec in CODECS
    }
    run.compare("Draining, by link and `compression.type`", cases)

"""Sinks as loadable modules, and the key gate."""

from pathlib import Path

import psutil
import pytest
from psycopg import errors

from harness import stage
from harness.processes import run
from harness.simulation import Event, connect_scripted_sink, emit_events, read_outcomes
from harness.waiting import wait_until

# The scripted sink injects no fault at messages with this number or a higher one.
FIRST_FAULTLESS_NUMBER = 256


def has_loaded_librdkafka(pid):
    return "librdkafka" in Path(f"/proc/{pid}/maps").read_text()


def test_only_processes_that_use_kafka_load_its_library(db, kafka):
    kafka.create_topic("outbox.event.order")
    application = db.connect()
    application.emit()
    application.wait_delivered()
    application.execute("SELECT * FROM outbox_clusters; SELECT * FROM outbox_check()")

    assert has_loaded_librdkafka(db.wait_relay_pid())
    assert not has_loaded_librdkafka(db.server.pid)
    assert not has_loaded_librdkafka(application.info.backend_pid)

    application.connect_kafka(kafka, {"linger.ms": 1})
    assert has_loaded_librdkafka(application.info.backend_pid)
    assert psutil.Process(application.info.backend_pid).num_threads() == 1


def test_module_exports_its_entry_point_and_hides_internal_functions():
    symbols = run(
        ["nm", "--dynamic", "--defined-only", stage().get_path("pkglibdir") / "outbox_kafka.so"]
    ).stdout
    functions = {name for _, kind, name in map(str.split, symbols.splitlines()) if kind == "T"}
    assert "outbox_sink_get_routine" in functions
    assert not functions & {"producer_open", "sink_error_set", "options_get_value"}


def test_missing_module_is_reported_wherever_it_is_needed(new_server, kafka):
    server = new_server()
    db = server.create_database().install(kafka)
    db.execute("SELECT outbox_pause()")
    library_directory = server.directory / "lib"
    library_directory.mkdir()
    for library in ["outbox.so", "plpgsql.so"]:
        (library_directory / library).symlink_to(server.installation.get_path("pkglibdir") / library)
    server.configure({"dynamic_library_path": str(library_directory)})
    server.restart()
    message = 'support for Kafka is not installed: could not load module "outbox_kafka"'

    with pytest.raises(errors.FeatureNotSupported, match=message) as raised:
        db.connect_kafka(kafka)
    assert "Install librdkafka" in raised.value.diag.message_hint
    assert db.fetch_column("SELECT brokers FROM outbox_clusters") == [kafka.brokers]
    assert db.fetch_column("SELECT detail FROM outbox_check() WHERE item = 'connection to kafka'") == [
        message
    ]

    kafka.create_topic("outbox.event.order")
    event_id = db.emit()
    db.execute("SELECT outbox_resume()")
    wait_until(lambda: message in (db.get_status()["last_error"] or ""), "the relay's error")

    (library_directory / "outbox_kafka.so").symlink_to(
        server.installation.get_path("pkglibdir") / "outbox_kafka.so"
    )
    assert kafka.read_ids("outbox.event.order", count=1) == [event_id]


def test_unknown_sink_type_is_refused(bare_db):
    with pytest.raises(errors.InvalidParameterValue, match='unrecognized sink type "pigeon"'):
        bare_db.execute(
            """CREATE SERVER other FOREIGN DATA WRAPPER outbox_kafka OPTIONS ("outbox.sink" 'pigeon')"""
        )


def test_options_and_check_are_those_of_the_clusters_type(bare_db):
    output_directory = connect_scripted_sink(bare_db, gapless=True, key_gate=False)
    bare_db.execute("""SELECT outbox_connect(options => '{"KEY_GATE": "on"}', cluster => 'scripted')""")
    assert bare_db.fetch_rows("SELECT brokers, options FROM outbox_clusters") == [
        (str(output_directory), {"gapless": "true", "key.gate": "true"})
    ]
    with pytest.raises(
        errors.InvalidParameterValue, match=r'scripted property "linger\.ms" is not supported'
    ):
        bare_db.execute("""SELECT outbox_connect(options => '{"linger.ms": 1}', cluster => 'scripted')""")
    assert bare_db.fetch_rows(
        "SELECT ok, detail FROM outbox_check() WHERE item = 'connection to scripted'"
    ) == [(True, "output.directory is writable")]


def test_sink_without_transactions_refuses_exactly_once(bare_db):
    output_directory = connect_scripted_sink(bare_db, gapless=True, key_gate=False)
    bare_db.create_outbox(cluster="scripted", delivery="exactly_once")
    emit_events(bare_db, "outbox_log", 1, [Event(FIRST_FAULTLESS_NUMBER, "a", "1")])
    wait_until(lambda: "does not support exactly-once" in (bare_db.get_status()["last_error"] or ""))
    assert list(output_directory.iterdir()) == []


def test_hot_key_does_not_delay_other_keys_at_the_key_gate(bare_db):
    """The hot key has more events than a sink's limit for messages in flight."""
    output_directory = connect_scripted_sink(bare_db, gapless=False, key_gate=True)
    bare_db.create_outbox(cluster="scripted")
    hot_numbers = range(FIRST_FAULTLESS_NUMBER, FIRST_FAULTLESS_NUMBER + 20_000)
    last_event = Event(hot_numbers.stop, "a", "cold")
    emit_events(
        bare_db, "outbox_log", 1, [*(Event(number, "a", "hot") for number in hot_numbers), last_event]
    )

    def list_stored_numbers():
        return [outcome.number for outcome in read_outcomes(output_directory, 1)]

    wait_until(lambda: (output_directory / "1").exists() and last_event.number in list_stored_numbers())
    stored_numbers = list_stored_numbers()
    earlier_numbers = stored_numbers[: stored_numbers.index(last_event.number)]
    assert earlier_numbers == list(hot_numbers[: len(earlier_numbers)])
    assert len(earlier_numbers) < 1000

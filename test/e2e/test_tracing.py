"""An event carries the W3C trace context of whoever emitted it, and nobody else's."""

import random
import re
from urllib.parse import quote

import pytest
from opentelemetry.baggage import get_all
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

PARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
SECOND, THIRD = PARENT.replace("4bf9", "2222"), PARENT.replace("4bf9", "3333")
EMIT = "SELECT outbox_emit('order', 1, 'Happened', '{}')"
INSERT = "INSERT INTO outbox_log (aggregate_type, event_type, payload) VALUES ('a', 'b', '1') RETURNING id"


@pytest.fixture
def local(empty_db):
    return empty_db.install()


def headers_of(db, event):
    return db.fetch_value("SELECT headers FROM outbox_log WHERE id = %s", [event]) or {}


def set_context(session, parent, state=""):
    session.execute(
        "SELECT set_config('outbox.traceparent', %s, true), set_config('outbox.tracestate', %s, true)",
        [parent, state],
    )


def test_consumer_span_joins_the_emitters_trace_by_each_route(db, kafka):
    kafka.create_topic("outbox.event.order")
    tracer, propagator = TracerProvider().get_tracer("shop"), TraceContextTextMapPropagator()
    upstream = propagator.extract({"traceparent": PARENT, "tracestate": "congo=t61,rojo=0f"})

    def by_settings(session, carrier):
        set_context(session, carrier["traceparent"], carrier["tracestate"])
        session.emit()

    def by_comment(session, carrier):
        state = carrier["tracestate"].replace("=", "%3D").replace(",", "%2C")
        session.execute(
            f"{EMIT} /*route='%2Fbuy',traceparent='{carrier['traceparent']}',tracestate='{state}'*/"
        )

    spans = []
    for route in (lambda session, carrier: session.emit(headers=carrier), by_settings, by_comment):
        with tracer.start_as_current_span("buy", upstream) as span, db.connect(autocommit=False) as session:
            propagator.inject(carrier := {})
            route(session, carrier)
            spans.append(span.get_span_context())

    for emitter, record in zip(spans, kafka.read_records("outbox.event.order", count=3), strict=True):
        context = propagator.extract({name: value.decode() for name, value in record.header_list})
        consumer = tracer.start_span("ship", context, SpanKind.CONSUMER)
        assert (consumer.parent.trace_id, consumer.parent.span_id) == (emitter.trace_id, emitter.span_id)
        assert consumer.get_span_context().trace_state.to_header() == "congo=t61,rojo=0f"


def test_headers_come_before_settings_and_those_before_the_comment(local):
    statement = (
        f"SELECT outbox_emit('order', 1, 'Happened', '{{}}', %s) /*traceparent='{THIRD}',tracestate='c=3'*/"
    )
    with local.connect(autocommit=False) as session:
        set_context(session, SECOND, "b=2")
        own = session.fetch_value(statement, [f'{{"traceparent": "{PARENT}", "tenant": "x"}}'])
        assert headers_of(session, own) == {"traceparent": PARENT, "tenant": "x"}
        for headers in None, '{"traceparent": "nonsense", "tracestate": "a=1"}', '{"traceparent": null}':
            assert headers_of(session, session.fetch_value(statement, [headers])) == {
                "traceparent": SECOND,
                "tracestate": "b=2",
            }
        set_context(session, "nonsense", "b=2")
        assert headers_of(session, session.fetch_value(statement, [None])) == {
            "traceparent": THIRD,
            "tracestate": "c=3",
        }


def test_comments_as_libraries_write_them(local):
    tag, both = f"traceparent='{PARENT}'", {"traceparent": PARENT, "tracestate": "a=1"}
    for statement, expected in [
        (f"{EMIT} /*{tag}*/;\n", {"traceparent": PARENT}),
        (f"{EMIT}; /* app='shop', {tag} */ /* more */", {"traceparent": PARENT}),
        (f"/* first */ /*dddbs='orders',{tag},tracestate='a%3D1'*/ {EMIT}", both),
        (f"{EMIT} /*{tag},tracestate='a%%3D1'*/", both),
        (f"{EMIT} /*application:Shop,traceparent:{PARENT}*/", {"traceparent": PARENT}),
        (f"{INSERT} /*{tag}*/", {"traceparent": PARENT}),
        (f"{EMIT} /*not_{tag}*/", {}),
        (f"{EMIT} /*traceparent='*/", {}),
        (f"{EMIT} /**/", {}),
        (f"{EMIT} -- {tag} */", {}),
        (f"""SELECT outbox_emit('order', 1, 'Happened', $$["/*{tag}*/"]$$)""", {}),
    ]:
        assert headers_of(local, local.fetch_value(statement)) == expected, statement


def test_context_is_cleaned_or_dropped_and_never_fails_the_emit(local):
    long_state = ",".join(f"k{number:02}={'v' * 45}" for number in range(20))
    for given, expected in [
        ({"TraceParent": f" {PARENT.upper()}\n"}, {"traceparent": PARENT}),
        ({"traceparent": f"07{PARENT[2:]}-more"}, {"traceparent": PARENT}),
        ({"traceparent": PARENT, "tracestate": "é=1"}, {"traceparent": PARENT}),
        ({"traceparent": PARENT, "tracestate": "nonsense"}, {"traceparent": PARENT}),
        (
            {"traceparent": PARENT, "tracestate": long_state},
            {"traceparent": PARENT, "tracestate": long_state[:499]},
        ),
        ({"traceparent": f"ff{PARENT[2:]}"}, {}),
        ({"traceparent": f"{PARENT}-more"}, {}),
        ({"traceparent": f"00-{'0' * 32}{PARENT[35:]}"}, {}),
        ({"traceparent": f"{PARENT[:36]}{'0' * 16}-01"}, {}),
        ({"tracestate": "a=1", "tenant": "x"}, {"tenant": "x"}),
    ]:
        assert headers_of(local, local.emit(headers=given)) == expected, given


def test_damaged_parents_are_judged_as_the_standard_says(local):
    valid = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
    chance = random.Random(1)
    for _ in range(300):
        at = chance.randrange(2, len(PARENT))
        parent = PARENT[:at] + chance.choice(["", "0", "f", "g", "-", "é", "00", "%", "'"]) + PARENT[at + 1 :]
        expected = {}
        if valid.fullmatch(parent):
            expected["traceparent"] = f"{parent[:-2]}{int(parent[-2:], 16) & 3:02x}"
        assert headers_of(local, local.emit(headers={"traceparent": parent})) == expected


def emit_by_each_route(db, parent, state):
    """The headers of three events, which get the context from headers, settings and a comment."""
    with db.connect() as session:
        events = [session.emit(headers={"traceparent": parent, "tracestate": state})]
        with session.transaction():
            set_context(session, parent, state)
            events.append(session.emit())
        comment = f"/*traceparent='{quote(parent, safe='')}',tracestate='{quote(state, safe='')}'*/"
        events.append(session.fetch_value(f"{EMIT} {comment}"))
        return [headers_of(session, event) for event in events]


@pytest.mark.parametrize(
    ("version", "flags", "expected_flags"),
    [("01", "01", "01"), ("fe", "ff", "01"), ("00", "03", "03"), ("00", "f8", "00")],
)
def test_traceparent_is_sent_as_version_00_without_reserved_flags(local, version, flags, expected_flags):
    expected = {"traceparent": PARENT[:-2] + expected_flags}
    assert emit_by_each_route(local, version + PARENT[2:-2] + flags, "") == [expected] * 3


MEMBERS = [f"k{number}=v" for number in range(40)]
LARGE_MEMBERS = [f"{key}={'v' * 256}" for key in "xy"]
TRACESTATES = {
    "40 members": (",".join(MEMBERS), ",".join(MEMBERS[:32])),
    "repeated key": ("a=1,b=2,a=3", "a=1,b=2"),
    "invalid keys": ("A=1,1a=1,a@b@c=1,a@=1,=1,1t@sys=2", "1t@sys=2"),
    "invalid values": (f"a=,b=1=2,c=\t1,d=é,e={'v' * 257},f,g= 1", "g= 1"),
    "empty members": (" a=1 ,, \t,b=2,", "a=1,b=2"),
    "large members": (",".join([*LARGE_MEMBERS, "a=1"]), f"{LARGE_MEMBERS[0]},a=1"),
}


@pytest.mark.parametrize("case", TRACESTATES)
def test_tracestate_keeps_its_valid_members(local, case):
    given, expected = TRACESTATES[case]
    assert emit_by_each_route(local, PARENT, given) == [{"traceparent": PARENT, "tracestate": expected}] * 3


def test_opentelemetry_reads_every_tracestate_in_full(local):
    chance, member_count = random.Random(1), 0
    pieces = [*MEMBERS[:9], *LARGE_MEMBERS, *",,,,,,,,,= \t\n@%'*/Aé1z"]
    for _ in range(150):
        state = "".join(chance.choices(pieces, k=chance.choice([3, 20, 200])))
        for headers in emit_by_each_route(local, PARENT, state):
            context = get_current_span(TraceContextTextMapPropagator().extract(headers)).get_span_context()
            assert context.is_valid and context.trace_state.to_header() == headers.get("tracestate", ""), (
                state
            )
            member_count += len(context.trace_state)
    assert member_count > 300


def test_opentelemetry_reads_the_baggage(local):
    many = {f"k{number}": "v" for number in range(200)}
    for given, expected in [
        ('user = Zoë "Z" , off=5%,city=S%C3%A3o', {"user": 'Zoë "Z"', "off": "5%", "city": "São"}),
        ("a b=1,nonsense,c=2;ttl=3;bad key;flag", {"c": "2"}),
        (f"a=1,large={'v' * 9000},b=2", {"a": "1", "b": "2"}),
        (",".join(f"{key}=v" for key in many), dict(list(many.items())[:180])),
    ]:
        headers = headers_of(local, local.emit(headers={"baggage": given}))
        assert get_all(W3CBaggagePropagator().extract(headers)) == expected
        assert headers["baggage"].count(",") + 1 == len(expected)

    for valid in "a=1;ttl=3;flag,b=x%20y=", "two suitcases":
        assert headers_of(local, local.emit(headers={"baggage": valid})) == {"baggage": valid}


@pytest.mark.parametrize("format", ["raw", "connect_json_schema", "cloudevents", "cloudevents_json"])
def test_no_setting_fails_an_event_that_is_at_the_size_limit(local, format):
    local.alter_outbox(format=format)
    [record] = local.fetch_dicts("SELECT * FROM outbox_preview(%s)", [local.emit()])
    size = len(record["key"] + record["value"]) + sum(map(len, sum(record["headers"].items(), ())))
    local.alter_outbox(max_event_size=size)
    with local.connect(autocommit=False) as session:
        for parent, state in (PARENT, "a=1"), (PARENT, "é," * 500_000), ("-" * 10**6, ""), ("", "a=1"):
            set_context(session, parent, state)
            assert headers_of(session, session.emit()) == {}


def test_a_savepoint_restores_the_context_of_the_settings(local):
    with local.connect() as session, session.transaction():
        set_context(session, PARENT, "a=1")
        with session.transaction(force_rollback=True):
            set_context(session, SECOND)
            assert headers_of(session, session.emit()) == {"traceparent": SECOND}
        assert headers_of(session, session.emit()) == {"traceparent": PARENT, "tracestate": "a=1"}


def test_context_never_makes_an_event_too_large(local):
    local.alter_outbox(max_event_size=200)
    with local.connect(autocommit=False) as session:
        set_context(session, PARENT)
        assert headers_of(session, session.emit(payload=b"x" * 120)) == {}


def test_next_client_of_a_pooled_connection_inherits_no_context(local):
    with local.connect(autocommit=False) as session:
        set_context(session, PARENT)
        session.emit()
        session.commit()
        assert headers_of(session, session.emit()) == {}

        # Statements of one length come to lie at one address.
        for prepare in False, True:
            for parent in PARENT, "x" * len(PARENT), SECOND, PARENT:
                [event] = session.execute(f"{EMIT} /*traceparent='{parent}'*/", prepare=prepare).fetchone()
                assert headers_of(session, event).get("traceparent", "x" * len(PARENT)) == parent


def test_triggers_and_attached_tables_get_the_statements_context(local):
    local.execute(
        "CREATE TABLE events (id uuid, aggregatetype text, aggregateid text, type text, payload jsonb)"
    )
    local.fetch_value("SELECT outbox_attach('events')")
    local.execute(
        "INSERT INTO events SELECT gen_random_uuid(), 'order', n, 'Happened', '{}' FROM generate_series(1, 3) n "
        f"/*traceparent='{PARENT}'*/"
    )
    assert local.fetch_column("SELECT headers ->> 'traceparent' FROM outbox_log") == [PARENT] * 3

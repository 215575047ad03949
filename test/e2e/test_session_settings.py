"""No session setting changes the bytes of a record."""

from attached import attach, records
from avro_cases import decimal, logical, record, register

from harness.processes import run

FORMATS = ["raw", "connect_json", "connect_json_schema", "cloudevents", "cloudevents_json"]
LOCALE = "de_DE.UTF-8"
SETTINGS = {
    "DateStyle": "German, DMY",
    "TimeZone": "Asia/Kathmandu",
    "timezone_abbreviations": "India",
    "IntervalStyle": "iso_8601",
    "extra_float_digits": "-10",
    "bytea_output": "escape",
    "xmlbinary": "hex",
    "quote_all_identifiers": "on",
    "standard_conforming_strings": "off",
    "search_path": "shadow, pg_catalog, public",
    "client_encoding": "LATIN9",
    **dict.fromkeys(["lc_monetary", "lc_numeric", "lc_time"], LOCALE),
}
VALUES = {
    "text": "é",
    "date": "2025-01-02",
    "time": "03:04:05.5",
    "timetz": "03:04:05+02",
    "timestamp": "2025-01-02 03:04:05",
    "timestamptz": "2025-01-02 03:04:05Z",
    "timestamptz[]": "{2025-01-02T03:04:05Z}",
    "tstzrange": "[2025-01-02T03:04:05Z,)",
    "interval": "1 mon 2 days 03:04:05",
    "float4": "0.3333333",
    "float8": "0.3333333333333333",
    "point": "(0.3333333333333333,1)",
    "numeric": "1234.50",
    "money": "1234.50",
    "bytea": "\\x00ff",
    "xml": '<?xml version="1.0" encoding="UTF-8"?><a>é</a>',
    "regclass": "shadow.t",
    "pair": '("\\\\x00ff",2025-01-02,1234.50)',
}
AVRO_SCHEMA = record(
    at=logical("timestamp-micros"), day=logical("date"), price=decimal(30, 2), ratio="double", text="string"
)
AVRO_PAYLOAD = """{"at": "2025-01-02 03:04", "day": "2025-01-02", "price": 12345678901234567890.5,
                   "ratio": 0.333333333333333333333, "text": "é"}"""


def emit_everything(session):
    """Emit each column of "sample" as a key, and all of them in an attached table's headers and envelope."""
    for index in range(len(VALUES)):
        session.execute(f"SELECT outbox_emit('order', c{index}, 'Checked', payload, payload) FROM sample")
    session.execute("SELECT outbox_emit('order', 1, 'Avro', %s::jsonb)", [AVRO_PAYLOAD])
    session.execute("INSERT INTO outbox SELECT * FROM sample")


def get_stable_records(db):
    """The records as text, without their generated ids and times."""
    rows = db.fetch_dicts(
        """SELECT id, to_char(created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US') AS at FROM outbox_log"""
    )
    return [
        str(each).replace(row["id"], "").replace(row["at"], "")
        for row, each in zip(rows, records(db), strict=True)
    ]


def test_records_do_not_depend_on_session_settings(new_server):
    server = new_server()
    run(["localedef", "--inputfile=de_DE", "--charmap=UTF-8", server.directory / LOCALE], as_server=True)
    server.variables["LOCPATH"] = str(server.directory)
    server.restart()

    db = server.create_database().install()
    columns = ", ".join(
        f"c{index} {kind} DEFAULT $${value}$$" for index, (kind, value) in enumerate(VALUES.items())
    )
    db.execute(
        f"""CREATE SCHEMA shadow; CREATE TABLE shadow.t ();
            CREATE TYPE pair AS (raw bytea, day date, price money);
            CREATE TABLE sample (aggregatetype text DEFAULT 'order', type text DEFAULT 'Checked',
                                 payload jsonb DEFAULT '{{"n": 1234.50, "text": "é"}}', {columns});
            INSERT INTO sample DEFAULT VALUES;
            CREATE TABLE outbox (LIKE sample INCLUDING DEFAULTS)"""
    )
    names = [f"c{index}" for index in range(len(VALUES))]
    attach(db, aggregate_id=names[-1], headers=names, envelope=names)
    register(db, AVRO_SCHEMA, event_type="Avro")
    db.execute("""SELECT outbox_register_schema('Checked',
                      '{"properties": {"n": {"multipleOf": 0.25}, "text": {"pattern": "^\\\\p{Ll}$"}}}')""")

    for settings in {}, SETTINGS:
        session = db.connect()
        for name, value in settings.items():
            session.execute("SELECT set_config(%s, %s, false)", [name, value])
        for format in FORMATS:
            db.alter_outbox(format=format, key_format=format if format.startswith("connect") else "raw")
            emit_everything(session)

    sent = get_stable_records(db)
    count = len(FORMATS) * (len(VALUES) + 2)
    assert len(sent) == 2 * count
    for expected, actual in zip(sent[:count], sent[count:], strict=True):
        assert actual == expected

"""A new version of an Avro schema is checked by Avro's resolution rules."""

import re
from collections import Counter
from random import Random

import avro.errors
import avro.schema
import psycopg
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from avro_cases import Generator, array, decimal, enum, fixed, logical, record, register, to_json

# Refusals of changes that Apache's checker accepts, and after which a library reads another value or fails.
STRICTER_THAN_APACHE = re.compile("renamed the field|only by its full name|aliases apply only")


@pytest.fixture
def session(empty_db):
    return empty_db.install().connect()


def refusal(session, old, new, compatibility):
    """Why new cannot follow old, or None."""
    with session.transaction(force_rollback=True):
        register(session, old)
        try:
            register(session, new, compatibility)
        except psycopg.Error as error:
            assert "compatible" in error.diag.message_primary
            return str(error)
    return None


def apache_can_read(reader, writer):
    result = ReaderWriterCompatibilityChecker().get_compatibility(reader, writer)
    return result.compatibility is SchemaCompatibilityType.compatible


@pytest.mark.parametrize("seed", range(2))
def test_compatibility_agrees_with_apache_unless_a_value_would_change(session, seed):
    verdicts = Counter()
    for case in range(300):
        generator = Generator(Random(f"{seed}.{case}"), logical_types=False)
        old, new = generator.schema, generator.next_version()
        try:
            parsed_old, parsed_new = (avro.schema.parse(to_json(schema)) for schema in (old, new))
        except avro.errors.SchemaParseException:
            with pytest.raises(psycopg.errors.InvalidParameterValue, match="invalid Avro schema"):
                register(session, new)
            continue
        backward, forward = apache_can_read(parsed_new, parsed_old), apache_can_read(parsed_old, parsed_new)
        for compatibility, is_compatible in ("backward", backward), ("forward", forward):
            message = refusal(session, old, new, compatibility)
            if message is None or not STRICTER_THAN_APACHE.search(message):
                assert (message is None) == is_compatible, f"{case}: {message}"
        verdicts[backward, forward] += 1
    assert len(verdicts) == 4 and min(verdicts.values()) >= 10, "the cases are one-sided"


def renamed_field(name, alias, record_name="S", **attributes):
    return {
        **record(record_name),
        "fields": [{"name": name, "type": "int", "aliases": [alias], **attributes}],
    }


# The old type, the new, and whether the change is backward and forward compatible.
CHANGES = [
    (record("S"), record("S", a=("int", 0)), True, True),
    (record("S"), record("S", a=["null", "int"]), False, True),
    (record("S", a="int"), record("S"), True, False),
    ("int", "double", True, False),
    ("float", "double", True, False),
    ("int", "float", True, False),
    ("long", "double", True, False),
    ("long", ["double", "long"], True, False),
    ("string", "bytes", True, True),
    (["null", "int"], ["null", "int", "string"], True, False),
    (["null", "long"], ["null", "long", "int"], True, True),
    (enum("A"), enum("A", "B"), True, False),
    (enum("A", default="A"), enum("A", "B"), True, True),
    (record("S", a="int"), renamed_field("b", "a"), True, False),
    (record("shop.S"), {**record("shop.T"), "aliases": ["S"]}, True, False),
    (record("shop.S"), {**record("sale.T"), "aliases": ["S"]}, False, False),
    (record("S", a="int", b="int"), renamed_field("b", "a"), False, False),
    (record("shop.S"), record("sale.S"), True, True),
    (fixed(1), fixed(2), False, False),
    (decimal(4, 2), decimal(6, 2), True, False),
    (decimal(4, 2), decimal(6, 3), False, False),
    (logical("timestamp-millis"), logical("timestamp-micros"), False, False),
    ("long", logical("timestamp-micros"), False, False),
    (logical("uuid"), "string", True, False),
]


def test_the_manuals_table_of_changes(session):
    for old, new, backward, forward in CHANGES:
        modes = ("backward", "forward", "full")
        verdicts = [refusal(session, record(v=old), record(v=new), mode) is None for mode in modes]
        assert verdicts == [backward, forward, backward and forward], (old, new)


def test_a_refusal_names_the_path(session):
    old, new = (record(lines=array(["null", record("Line", price=kind)])) for kind in ("double", "int"))
    message = refusal(session, old, new, "backward")
    assert "/lines/*/price" in message
    assert "double cannot be read as int" in message


FIRST, SECOND = record("a.S", x="int"), record("b.S", x="int")
MISREAD_CHANGES = {
    "string to decimal": ("string", decimal(9, 2), "string would be misread as decimal"),
    "decimal to string": (decimal(9, 2), "string", "decimal would be misread as string"),
    "bytes to decimal": ("bytes", decimal(9, 2), "bytes would be misread as decimal"),
    "fixed to decimal": (fixed(4), decimal(9, 2, **fixed(4)), "would be misread as decimal"),
    "date to double": (logical("date"), "double", "date would be misread as double"),
    "int to timestamp": ("int", logical("timestamp-millis"), "int would be misread as timestamp-millis"),
    "union with another unit": (
        logical("timestamp-millis"),
        [logical("timestamp-micros"), "double"],
        "timestamp-millis would be misread as timestamp-micros",
    ),
    "required field in the first record": (
        [FIRST, SECOND],
        [record("a.S", x="int", y="int"), SECOND],
        "/v/y",
    ),
    "required field in the second record": (
        [FIRST, SECOND],
        [FIRST, record("b.S", x="int", y="int")],
        "/v/y",
    ),
    "records that swap": ([FIRST, SECOND], [SECOND, FIRST], "a.S could be misread as b.S"),
    "two records by short name": (record("c.S", x="int"), [FIRST, SECOND], "several branches"),
    "enum by short name": (enum("A", name="a.E"), ["null", enum("A", name="b.E")], "only by its full name"),
    "field alias in another namespace": (
        FIRST,
        renamed_field("y", "x", "b.S", default=0),
        "has the alias a.S",
    ),
    "writer's field alias": (renamed_field("y", "x"), record("S", x=("int", 0)), "renamed the field to y"),
    "field that is read twice": (
        record("S", x="int"),
        {**record("S"), "fields": [*FIRST["fields"], *renamed_field("y", "x", default=0)["fields"]]},
        "several of the reader's fields",
    ),
}


@pytest.mark.parametrize("change", MISREAD_CHANGES)
def test_a_change_that_a_library_would_misread_is_refused(session, change):
    old, new, reason = MISREAD_CHANGES[change]
    assert reason in str(refusal(session, record(v=old), record(v=new), "backward"))


def test_an_unchanged_union_is_compatible(session):
    for union in ["float", "long"], [decimal(9, 2), "string"], [FIRST, record("b.S", y="string")]:
        assert refusal(session, record(v=union), record(v=union, note=("int", 0)), "full") is None, union


def test_a_change_inside_a_recursive_record_is_found(session):
    child = record("a.Child", parent=["null", "a.Node"])
    old, new = (record("a.Node", child=child, n=kind) for kind in ("int", "long"))
    assert refusal(session, old, new, "backward") is None
    assert 'At "/n"' in refusal(session, old, new, "forward")

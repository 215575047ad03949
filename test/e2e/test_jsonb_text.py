"""Payloads go from jsonb to text, and back, exactly as they would in PostgreSQL."""

import json
from decimal import Decimal
from random import Random

import pytest
from avro_cases import to_json

ASCII = [chr(code) for code in range(1, 128)]


def random_text(random, others):
    alphabet = random.choice(["abc !#[]", 'abcdefghijklmnop"\\\n', ASCII + list(others), others + '"\\'])
    return "".join(random.choices(alphabet, k=random.choice([*range(18), 100, 1500])))


def random_value(random, others, depth):
    choice = random.randrange(7 if depth else 5)
    if choice == 0:
        return random.choice([None, True, False, 0, Decimal("0.000"), Decimal("-0"), Decimal("1e-70")])
    if choice <= 2:
        bound, reach = 10 ** random.choice([1, 3, 4, 5, 9, 20, 70]), random.choice([0, 5, 70, 300])
        return Decimal(f"{random.randint(-bound, bound)}e{random.randint(-reach, reach)}")
    if choice <= 4:
        return random_text(random, others)
    values = [
        random_value(random, others, depth - 1) for _ in range(random.choice([0, 1, 2, 3, 5, 40 // depth]))
    ]
    return values if choice == 5 else {random_text(random, others): value for value in values}


@pytest.mark.parametrize(("encoding", "others"), [("UTF8", "¢Üܜ€😀"), ("LATIN1", "\x80\x9f¢Üÿ")])
def test_payload_bytes_equal_the_text_of_the_jsonb(server, encoding, others):
    db = server.create_database("test", f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0").install()
    random = Random(1)
    values = [random_value(random, others, depth=3) for _ in range(1500)]
    # A bare null or string can be taken for a driver's mistake.
    payloads = [to_json([value] if value is None or isinstance(value, str) else value) for value in values]
    payloads += ['"text"', "[" * 2000 + "]" * 2000]

    db.execute(
        "CREATE TABLE sent AS SELECT gen_random_uuid() AS id, unnest(%s::jsonb[]) AS payload", [payloads]
    )
    db.execute("SELECT outbox_emit('order', 1, 'Happened', payload, id => id) FROM sent")
    pairs = db.fetch_rows("SELECT payload_bytes, sent.payload::text FROM outbox_log JOIN sent USING (id)")
    assert len(pairs) == len(payloads)
    for emitted, printed in pairs:
        assert emitted == printed.encode()


def spell(random, value):
    """JSON text in the ways that serialisers differ: white space, escapes, exponents, duplicate keys."""
    space = "".join(random.choices(" \n\t\r", k=random.choice([0, 0, 1, 2])))
    if isinstance(value, dict):
        pairs = [f"{spell(random, key)}:{spell(random, each)}" for key, each in value.items()]
        text = "{" + ",".join(pairs + pairs[: random.random() < 0.02]) + space + "}"
    elif isinstance(value, list):
        text = "[" + ",".join(spell(random, each) for each in value) + space + "]"
    elif isinstance(value, Decimal):
        text = format(value, "e" if random.random() < 0.02 else "f")
    else:
        text = json.dumps(value, ensure_ascii=random.random() < 0.5).replace("/", random.choice(["/", "\\/"]))
    return space + text + space


def everyday_value(random, depth):
    if depth and (depth == 3 or random.random() < 0.3):
        values = [
            everyday_value(random, depth - 1)
            for _ in range(random.choice([0, 1, 2, 3, 70 // 4 ** (3 - depth)]))
        ]
        return values if random.random() < 0.4 else {random_text(random, "Ü€")[:40]: each for each in values}
    if random.random() < 0.5:
        digits = "".join(random.choices("0000019", k=random.choice([1, 2, 4, 5, 8, 9, 30])))
        return Decimal(f"{random.choice('+-')}{digits}e-{random.choice([0, 0, 1, 2, 4, 5, 9, 30])}")
    return random.choice([None, True, False, random_text(random, "¢€")[:40]])


def test_any_bytes_read_as_the_jsonb_that_postgresql_makes_of_them(empty_db):
    db, random = empty_db.install(), Random(2)
    texts = [spell(random, everyday_value(random, 3)).encode() for _ in range(1000)]
    for text in random.choices([text for text in texts if len(text) < 100], k=3000):
        cut = random.randrange(len(text))
        junk = random.choice(
            [b"", b"\\u0000", b"\\ud83d", b"\\u12", *(bytes([c]) for c in b'\0\1\xff"\\,:[]{}0.-e')]
        )
        texts.append(text[:cut] + junk + text[cut + random.choice([0, 1, 999]) :])
    texts += [b"[" * depth + b"]" * depth for depth in (64, 65)] + [b'["\\ud83d\\ude00"]', b"1", b'"a"']
    texts += [form % (b"9" * size) for form in (b"[%s]", b"[-0.%s]") for size in range(58, 68)]

    db.execute(
        """CREATE FUNCTION reference(bytea) RETURNS jsonb LANGUAGE plpgsql AS
           'BEGIN RETURN convert_from($1, ''UTF8'')::jsonb; EXCEPTION WHEN data_exception THEN RETURN NULL; END'"""
    )
    db.execute(
        "SELECT outbox_emit_bytes('order', 1, 'Happened', text) FROM unnest(%s::bytea[]) text", [texts]
    )
    # The operator *= compares the stored bytes.
    verdicts = db.fetch_rows(
        """SELECT payload_bytes, payload IS NOT NULL, ROW(payload)::record *= ROW(reference(payload_bytes))::record
           FROM outbox_log"""
    )
    assert [text for text, _, same in verdicts if not same] == []
    assert len(verdicts) == len(texts) and 1200 < sum(parsed for _, parsed, _ in verdicts) < 3000

"""The events, and the ways of writing them."""

import functools
import json
import random
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from harness import Database

NOTE = (
    "please leave the parcel with my neighbour at the back gate, or call before noon and ring twice; fragile"
)
# Enough that no batch holds a sample twice, which would inflate the compression ratio.
SAMPLES, SAMPLE_BYTES = 30_000, 9_000_000
EVENTS_PER_TRANSACTION = 1000

# FROM clauses for a statement that reads the table `samples`.
ONE_SAMPLE = "FROM samples WHERE n = :n"
SAMPLE_RANGE = "FROM samples WHERE n >= low AND n < high"
WITH_CLOCK = "payload || jsonb_build_object('sent_at', (date_part('epoch', clock_timestamp()) * 1e6)::bigint)"


@dataclass(frozen=True)
class Shape:
    """size is the payload's length in bytes. With keys=0, events have no key."""

    size: int = 250
    keys: int = 10_000
    partitions: int = 6
    topics: int = 1

    @property
    def aggregate_types(self) -> list[str]:
        """The aggregate types."""
        return ["order"] if self.topics == 1 else [f"order{number}" for number in range(self.topics)]

    @property
    def samples(self) -> int:
        return min(SAMPLES, SAMPLE_BYTES // self.size)

    def generate_rows(self) -> Iterator[tuple[int, str, str | None, str]]:
        aggregate_types = self.aggregate_types
        for number, payload in enumerate(_generate_payloads(self.size, self.samples)):
            yield (
                number,
                aggregate_types[number % len(aggregate_types)],
                str(number % self.keys) if self.keys else None,
                payload,
            )


def _generate_order(rng: random.Random, size: int) -> str:
    """Return JSON of exactly size bytes, spaced as jsonb prints it."""
    order: dict[str, object] = {"order_id": rng.randrange(10**8), "status": rng.choice(["new", "paid"])}
    if size >= 250:
        order |= {
            "customer": f"{rng.getrandbits(96):024x}",
            "total": rng.randrange(10**5) / 100,
            "currency": rng.choice(["EUR", "USD", "GBP"]),
            "placed_at": time.strftime(
                "%Y-%m-%dT%H:%M:%SZ", time.gmtime(rng.randrange(17 * 10**8, 18 * 10**8))
            ),
            "items": [
                {
                    "sku": f"A-{rng.randrange(10**6):06}",
                    "quantity": rng.randrange(1, 10),
                    "cents": cents,
                }
                for cents in rng.choices(range(1000, 10000), k=(size - 190) // 51)
            ],
        }
    padding_length = max(0, size - len(json.dumps(order | {"n": ""})))
    return json.dumps(
        order | {"n": " ".join(rng.choices(NOTE.split(), k=padding_length // 3 + 1))[:padding_length]}
    )


@functools.cache
def _generate_payloads(size: int, count: int) -> list[str]:
    rng = random.Random(size)
    return [_generate_order(rng, size) for _ in range(count)]


def load_samples(db: Database, shape: Shape) -> None:
    db.execute(
        "CREATE TABLE samples (n int PRIMARY KEY, kind text, key text, payload jsonb);"
        "ALTER TABLE samples ALTER payload SET STORAGE EXTERNAL"
    )
    with db.connect() as session, session.cursor().copy("COPY samples FROM STDIN") as copy:
        copy.write(
            "".join(
                f"{n}\t{kind}\t{key or chr(92) + 'N'}\t{text}\n"
                for n, kind, key, text in shape.generate_rows()
            )
        )
    db.execute("VACUUM (FREEZE, ANALYZE) samples")


def to_plpgsql(statement: str) -> str:
    return re.sub("^SELECT", "PERFORM", statement)


def build_fill_block(
    statement: str, events: int, shape: Shape, batch_size: int = EVENTS_PER_TRANSACTION
) -> str:
    """Return a DO block that writes `events` events, batch_size per commit. statement must end in SAMPLE_RANGE."""
    return f"""
        DO $$
        DECLARE
            remaining bigint := {events};
            low int;
            high int := 0;
        BEGIN
            WHILE remaining > 0 LOOP
                low := high % {shape.samples};
                high := least(low + least({batch_size}, remaining), {shape.samples});
                remaining := remaining - (high - low);
                {to_plpgsql(statement)};
                IF remaining > 0 THEN
                    SET LOCAL synchronous_commit = off;
                END IF;
                COMMIT;
            END LOOP;
        END $$"""


def run_pgbench(
    db: Database, statement: str, clients: int, transactions_per_client: int, rate: int | None = None
) -> float:
    """Run statement, which must end in ONE_SAMPLE, from each client. Returns the commits per second."""
    script = f"\\set n random(0, {SAMPLES - 1})\n{statement};\n"
    options = [
        f"--host={db.server.directory}",
        f"--client={clients}",
        f"--transactions={transactions_per_client}",
    ]
    options += [f"--rate={rate}"] if rate else []
    result = db.server.run(
        "pgbench", "--no-vacuum", "--protocol=prepared", "--file=-", *options, db.name, input=script
    )
    return float(re.findall(r"^tps = ([\d.]+)", result.stdout, re.MULTILINE)[0])

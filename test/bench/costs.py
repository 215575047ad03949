"""The CPU time that a backend uses to write events."""

import statistics

from bench import relays, workload
from bench.environment import Run
from bench.measures import measure_backend_cpu
from bench.relays import DEFAULT_SHAPE, Outbox
from bench.results import Measurement
from bench.workload import Shape

ADDED, BULK = "Added to a transaction, µs", "In bulk, µs an event"
SLICES = 10

# These statements write the row r of the table samples.
ONE_EMIT = "PERFORM outbox_emit(r.kind, r.key, 'OrderPlaced', r.payload)"
ONE_INSERT = (
    "INSERT INTO textbook (aggregate_id, event_type, payload) VALUES (r.key, 'OrderPlaced', r.payload)"
)


def create_paused_outbox(run: Run, shape: Shape = DEFAULT_SHAPE) -> Outbox:
    """Create a paused outbox, and the table textbook that it is compared with."""
    outbox = Outbox(run, shape)
    outbox.db.execute(relays.TEXTBOOK_TABLE)
    outbox.db.execute("CREATE TABLE orders (id int, customer text)")
    return outbox


def measure_added_cost(outbox: Outbox, statement: str, events: int) -> float:
    """Return the microseconds that statement, which uses the sample r, adds to a transaction that writes an order."""
    events_per_slice = events // SLICES

    def measure_transactions(extra: str) -> float:
        block = f"""
            DO $$ DECLARE r samples; BEGIN
                FOR i IN 1..{events_per_slice} LOOP
                    SELECT * INTO r FROM samples WHERE n = i % {outbox.shape.samples};
                    INSERT INTO orders VALUES (r.n, r.key);
                    {extra};
                    COMMIT;
                END LOOP;
            END $$"""
        outbox.db.execute("TRUNCATE orders")
        return measure_backend_cpu(outbox.db, block)

    # The difference is small compared with the machine's drift, so the two alternate in short slices.
    return (
        statistics.median(
            measure_transactions(statement) - measure_transactions("NULL") for _ in range(SLICES)
        )
        / events_per_slice
        * 1e6
    )


def measure_bulk_cost(outbox: Outbox, statement: str, events: int, batch_size: int = 10_000) -> float:
    """Return the microseconds per event of statement, which must end in SAMPLE_RANGE."""
    return (
        measure_backend_cpu(outbox.db, workload.build_fill_block(statement, events, outbox.shape, batch_size))
        / events
        * 1e6
    )


def verify_and_clear(outbox: Outbox, emitted: int) -> None:
    """Deliver and verify the `emitted` events, and empty the tables."""
    outbox.db.execute("TRUNCATE textbook")
    if emitted:
        outbox.deliver(emitted)
    else:
        outbox.db.execute("CHECKPOINT")


def measure_write_cost(
    run: Run, outbox: Outbox, single_statement: str, bulk_statement: str, emits: bool
) -> Measurement:
    single_count, bulk_count = SLICES * run.scale_count(4000), run.scale_count(150_000)
    measurement = {
        ADDED: measure_added_cost(outbox, single_statement, single_count),
        BULK: measure_bulk_cost(outbox, bulk_statement, bulk_count),
    }
    verify_and_clear(outbox, single_count + bulk_count if emits else 0)
    return measurement

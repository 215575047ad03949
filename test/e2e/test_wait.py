"""outbox_wait() and locks."""

import pytest
from psycopg import errors

from harness.waiting import DEFAULT_TIMEOUT


def test_wait_fails_if_it_blocks_ddl_through_another_transaction(db, background):
    db.execute("CREATE TABLE orders AS SELECT 1 AS id")
    db.emit("invoice")
    db.wait_for("SELECT 1 FROM outbox_topics WHERE state = 'held'")
    waiter, emitter, migrator = (db.connect(autocommit=False) for _ in range(3))
    waiter.execute("UPDATE orders SET id = 2")
    delivered = background(waiter.execute, "SELECT outbox_wait('1 hour')")
    emitter.emit()
    update = background(emitter.execute, "UPDATE orders SET id = 3")
    db.wait_for("SELECT pg_blocking_pids(%s) <> '{}'", [emitter.info.backend_pid])
    migration = background(migrator.execute, "ALTER FOREIGN TABLE outbox_log OWNER TO postgres")

    with pytest.raises(errors.DeadlockDetected, match="blocks its relay"):
        delivered.result(DEFAULT_TIMEOUT)
    update.result(DEFAULT_TIMEOUT)
    emitter.commit()
    migration.result(DEFAULT_TIMEOUT)

"""Sessions and query helpers for one database."""

import json
import select
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.abc import Params, QueryNoTemplate
from psycopg.rows import TupleRow, dict_row
from psycopg.types.json import Jsonb
from psycopg.types.string import TextLoader

from harness.kafka import Kafka
from harness.waiting import DEFAULT_TIMEOUT, wait_until

if TYPE_CHECKING:
    from harness.postgres import Postgres


class Queries:
    """Helpers for common queries. A uuid is returned as a str, as in a message's header."""

    def _get_session(self) -> "Session":
        raise NotImplementedError

    def fetch_rows(self, query: QueryNoTemplate, params: Params | None = None) -> list[TupleRow]:
        return self._get_session().execute(query, params).fetchall()

    def fetch_dicts(self, query: QueryNoTemplate, params: Params | None = None) -> list[dict[str, Any]]:
        return self._get_session().cursor(row_factory=dict_row).execute(query, params).fetchall()

    def fetch_column(self, query: QueryNoTemplate, params: Params | None = None) -> list[Any]:
        return [row[0] for row in self.fetch_rows(query, params)]

    def fetch_value(self, query: QueryNoTemplate, params: Params | None = None) -> Any:
        """The first column of the only row."""
        [value] = self.fetch_column(query, params)
        return value

    def wait_for(self, query: str, params: Params | None = None, timeout: float = DEFAULT_TIMEOUT) -> Any:
        """Repeat query until it returns a row whose first column is true, and return that value."""
        return wait_until(lambda: next(filter(None, self.fetch_column(query, params)), None), query, timeout)

    def emit(
        self,
        aggregate_type: str = "order",
        key: object = 1,
        event_type: str = "Happened",
        payload: object = "{}",
        **named_arguments: object,
    ) -> str:
        """Call outbox_emit, or outbox_emit_bytes for a bytes payload, and return the id.

        A str payload is JSON text, None is NULL, and anything else is serialized. named_arguments: headers, id,
        topic (which Kafka.qualify_topic() must have prefixed) and outbox.
        """
        function = "outbox_emit_bytes" if isinstance(payload, bytes) else "outbox_emit"
        if not isinstance(payload, str | bytes | None):
            payload = json.dumps(payload)
        values = [Jsonb(value) if isinstance(value, dict) else value for value in named_arguments.values()]
        arguments = ", ".join(["%s"] * 4 + [f"{name} => %s" for name in named_arguments])
        params = [aggregate_type, key, event_type, payload, *values]
        return str(self.fetch_value(f"SELECT {function}({arguments})", params))

    def wait_delivered(self, outbox: str | None = None, timeout: float = DEFAULT_TIMEOUT) -> None:
        """outbox_wait(), which must succeed."""
        if not self.fetch_value("SELECT outbox_wait(make_interval(secs => %s), %s)", [timeout, outbox]):
            raise TimeoutError(f"events are still pending: {self.fetch_dicts('SELECT * FROM outbox_status')}")

    def get_status(self, outbox: str = "outbox_log") -> dict[str, Any]:
        [row] = self.fetch_dicts(
            "SELECT * FROM outbox_status WHERE outbox::regclass = %s::regclass", [outbox]
        )
        return row

    def wait_state(self, state: str, outbox: str = "outbox_log") -> None:
        wait_until(lambda: self.get_status(outbox)["state"] == state, f"{outbox} to be {state}")

    def wait_relay_pid(self, outbox: str = "outbox_log") -> int:
        """Wait until the outbox has a relay, and return its process id."""
        return int(wait_until(lambda: self.get_status(outbox)["pid"], f"a relay for {outbox}"))

    def connect_kafka(
        self, kafka: Kafka, options: dict[str, object] | None = None, name: str = "kafka"
    ) -> None:
        self.fetch_value("SELECT outbox_connect(%s, %s, %s)", [kafka.brokers, Jsonb(options or {}), name])

    def create_outbox(self, kafka: Kafka | None = None, name: str = "outbox_log", **settings: object) -> None:
        """outbox_create(), with its topics under the prefix of kafka."""
        if kafka and kafka.prefix:
            settings["topic"] = kafka.qualify_topic(
                str(settings.get("topic", "outbox.event.{aggregate_type}"))
            )
        self.fetch_value("SELECT outbox_create(%s, %s)", [name, Jsonb(settings)])

    def alter_outbox(self, name: str | None = None, **settings: object) -> None:
        self.fetch_value("SELECT outbox_alter(%s, %s)", [Jsonb(settings), name])


class Session(psycopg.Connection[TupleRow], Queries):
    """A psycopg connection with the helpers of Queries."""

    def _get_session(self) -> "Session":
        return self


class Database(Queries):
    """Its queries share one autocommit session, which is opened again after a restart of the server."""

    def __init__(self, server: "Postgres", name: str) -> None:
        self.server = server
        self.name = name
        self._shared_session: Session | None = None
        self._sessions: list[Session] = []

    @property
    def dsn(self) -> str:
        return psycopg.conninfo.make_conninfo(
            host=self.server.host, port=self.server.port, user="postgres", dbname=self.name
        )

    def connect(self, autocommit: bool = True, **parameters: Any) -> Session:
        """Open a new session, which close() closes. parameters are libpq's, such as user."""
        session = Session.connect(self.dsn, autocommit=autocommit, **parameters)
        session.adapters.register_loader("uuid", TextLoader)
        self._sessions.append(session)
        return session

    def _get_session(self) -> Session:
        # An idle session's socket is readable only if the server has closed the connection.
        if (
            self._shared_session is None
            or self._shared_session.closed
            or select.select([self._shared_session], [], [], 0)[0]
        ):
            self.disconnect()
            self._shared_session = self.connect()
        return self._shared_session

    def execute(self, query: QueryNoTemplate, params: Params | None = None) -> psycopg.Cursor[TupleRow]:
        return self._get_session().execute(query, params)

    def install(self, kafka: Kafka | None = None, **settings: object) -> "Database":
        """Create the extension and the default outbox, connected to kafka if that is given."""
        self.execute("CREATE EXTENSION outbox")
        if kafka:
            self.connect_kafka(kafka)
        self.create_outbox(kafka, "outbox_log", **settings)
        return self

    def disconnect(self) -> None:
        """Close the shared session. The next query opens another."""
        if self._shared_session:
            self._shared_session.close()

    def close(self) -> None:
        """Close every session."""
        while self._sessions:
            self._sessions.pop().close()

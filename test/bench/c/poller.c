/*
 * poller.c
 *		The textbook relay, written for speed: read a batch of unprocessed rows, send it, mark it.
 *
 *		poller CONNINFO TOPIC PROPERTY=VALUE...
 *
 * It is the only poller of its table, so it takes no row locks and holds no transaction open.
 */
#include <libpq-fe.h>
#include <unistd.h>

#include "client.h"

#define BATCH 5000
#define IDLE_MICROSECONDS 5000
#define ID_DIGITS 20

/* A queue's statistics are always stale. */
static const char setup_sql[] =
	"SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off;"
	"SET synchronous_commit = off; SET plan_cache_mode = force_generic_plan;"
	"PREPARE next (int) AS SELECT id, event_type, aggregate_id, payload FROM textbook"
	"  WHERE processed_at IS NULL ORDER BY id LIMIT $1;"
	"PREPARE mark (bigint[]) AS UPDATE textbook"
	"  SET processed_at = now(), publish_attempts = publish_attempts + 1 WHERE id = ANY ($1)";

static PGresult *
check_result(PGconn *connection, PGresult *result)
{
	if (PQresultStatus(result) != PGRES_COMMAND_OK && PQresultStatus(result) != PGRES_TUPLES_OK)
		errx(1, "%s", PQerrorMessage(connection));
	return result;
}

static PGresult *
execute_prepared(PGconn *connection, const char *statement, const char *argument)
{
	return check_result(connection, PQexecPrepared(connection, statement, 1, &argument, NULL, NULL, 0));
}

static int
relay_batch(PGconn *connection, rd_kafka_t *client, rd_kafka_topic_t *topic)
{
	static char ids[BATCH * (ID_DIGITS + 1) + 2];
	char *end = ids;
	PGresult *rows;
	int count;

	sprintf(ids, "%d", BATCH);
	rows = execute_prepared(connection, "next", ids);
	count = PQntuples(rows);
	for (int i = 0; i < count; i++)
	{
		client_send(client, topic, PQgetvalue(rows, i, 0), PQgetvalue(rows, i, 1), PQgetvalue(rows, i, 2),
					PQgetvalue(rows, i, 3), PQgetlength(rows, i, 3));
		*end++ = i == 0 ? '{' : ',';
		end = stpcpy(end, PQgetvalue(rows, i, 0));
	}
	PQclear(rows);
	if (count > 0)
	{
		strcpy(end, "}");
		rd_kafka_flush(client, -1);
		PQclear(execute_prepared(connection, "mark", ids));
	}
	return count;
}

int
main(int argc, char **argv)
{
	PGconn *connection;
	rd_kafka_t *client;
	rd_kafka_topic_t *topic;

	if (argc < 4)
		errx(2, "usage: poller CONNINFO TOPIC PROPERTY=VALUE...");
	connection = PQconnectdb(argv[1]);
	PQclear(check_result(connection, PQexec(connection, setup_sql)));
	client = client_create_producer(argv + 3);
	topic = check_allocation(rd_kafka_topic_new(client, argv[2], NULL));

	for (;;)
		if (relay_batch(connection, client, topic) < BATCH)
			usleep(IDLE_MICROSECONDS);
}

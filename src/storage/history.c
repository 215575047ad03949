/*
 * history.c
 *		Failures, recoveries and administrative actions.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "catalog/private_table.h"
#include "catalog/query.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/history.h"

#define MAX_HISTORY_ROWS 1000

/* Once in a transaction: it reads the whole table, and one statement may act on each of many dead letters. */
static void
trim_history(const Outbox *outbox)
{
	static TimestampTz trimmed_transaction_start;
	static Oid trimmed_relid;

	if (trimmed_relid == outbox->relid && trimmed_transaction_start == GetCurrentTransactionStartTimestamp())
		return;
	trimmed_relid = outbox->relid;
	trimmed_transaction_start = GetCurrentTransactionStartTimestamp();

	/* A relay must not wait for an open transaction that has trimmed the same rows. */
	storage_query(outbox,
				  "DELETE FROM @history WHERE ctid = ANY (ARRAY(SELECT ctid FROM @history WHERE at < "
				  "(SELECT at FROM @history ORDER BY at DESC OFFSET $1 LIMIT 1) FOR UPDATE SKIP LOCKED))",
				  ARG_INT8(MAX_HISTORY_ROWS - 1));
}

Rows
history_read(const Outbox *outbox)
{
	return storage_query(outbox,
						 "SELECT * FROM (SELECT at, action, topic, role::text, detail FROM @history "
						 "ORDER BY at DESC LIMIT $1) latest ORDER BY at",
						 ARG_INT8(MAX_HISTORY_ROWS));
}

/* The history describes this database, so it is not replicated: a subscriber may not have the table yet. */
static void
insert_entry(const Outbox *outbox, const char *action, const char *topic, const char *role,
			 const char *detail)
{
	Datum values[] = {TimestampTzGetDatum(GetCurrentTimestamp()), ARG_TEXT(action).value,
					  ARG_TEXT(topic).value, role ? DirectFunctionCall1(namein, CStringGetDatum(role)) : 0,
					  ARG_TEXT(detail).value};
	bool nulls[] = {false, false, topic == NULL, role == NULL, detail == NULL};

	private_table_insert_row(outbox->storage.history, values, nulls, lengthof(values), false);
}

void
history_add(const Outbox *outbox, const char *action, const char *topic, const char *detail)
{
	/* Other workers, such as a job scheduler's, act for a role. */
	bool is_outbox_worker = MyBgworkerEntry && strcmp(MyBgworkerEntry->bgw_library_name, "outbox") == 0;
	const char *role = is_outbox_worker ? NULL : GetUserNameFromId(GetUserId(), false);

	insert_entry(outbox, action, topic, role, detail);
	trim_history(outbox);

	ereport(LOG_SERVER_ONLY,
			errmsg("outbox %s: %s%s%s%s%s", outbox->name, action, topic ? ", topic " : "", topic ? topic : "",
				   role ? ", by " : "", role ? role : ""),
			detail ? errdetail_internal("%s", detail) : 0, errhidestmt(true), errhidecontext(true));
}

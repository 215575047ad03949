/*
 * status.c
 *		The views outbox_status, outbox_workers, outbox_settings and outbox_history.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/database_name.h"
#include "catalog/guc.h"
#include "commands/defrem.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "monitor/health.h"
#include "monitor/inspect.h"
#include "monitor/result.h"
#include "storage/history.h"

static QueryArg
cell_pid(const Health *health)
{
	return cell_unless(health->schedule.pid == 0, ARG_INT4(health->schedule.pid));
}

OUTBOX_FUNCTION(outbox_status);

Datum
outbox_status(PG_FUNCTION_ARGS)
{
	List *healths = health_list_database();
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, healths)
	{
		const Health *health = lfirst(cell);
		bool unknown = !health_has_counts(health);

		result_add(fcinfo, cell_outbox(health->key.relid), ARG_TEXT(health_state_names[health->state]),
				   cell_unless(unknown, ARG_INT8(health->backlog.count)),
				   cell_unless(unknown, cell_interval(health_get_lag(health))),
				   cell_unless(unknown, ARG_INT8(health->delivered)),
				   cell_unless(unknown, ARG_INT8(health->dead_letters)), ARG_INT4(health->report.held_topics),
				   cell_unless(!health->measured, ARG_INT8(health->size)), cell_time(health->retained_since),
				   cell_text(health->error), cell_time(health->error_at), cell_text(health->hint),
				   cell_pid(health));
	}
	return (Datum) 0;
}

OUTBOX_FUNCTION(outbox_workers);

Datum
outbox_workers(PG_FUNCTION_ARGS)
{
	List *visible;
	List *healths;
	ListCell *cell;

	guc_require_preload();
	InitMaterializedSRF(fcinfo, 0);
	visible = inspect_list_visible_outboxes();
	healths = health_list_server();
	foreach (cell, healths)
	{
		const Health *health = lfirst(cell);
		char *database = database_name_get_text(health->key.database);
		bool unknown = !health_has_counts(health);

		if (database == NULL ||
			(health->key.database == MyDatabaseId ? !list_member_oid(visible, health->key.relid)
												  : !inspect_is_monitor()))
			continue;
		result_add(fcinfo, cell_name(database), cell_text(health_get_outbox_name(health)),
				   ARG_TEXT(health_state_names[health->state]),
				   cell_unless(unknown, ARG_INT8(health->backlog.count)),
				   cell_unless(unknown, cell_interval(health_get_lag(health))), cell_pid(health));
	}
	return (Datum) 0;
}

static void
add_settings(FunctionCallInfo fcinfo, Oid relid)
{
	List *options;

	if (!extension_read_outbox_options(relid, &options))
		return;
	for (const Setting *setting = outbox_settings; setting->name; setting++)
	{
		const char *value = setting->default_value;
		ListCell *cell;

		foreach (cell, options)
			if (setting_find(lfirst_node(DefElem, cell)->defname) == setting)
				value = setting_normalize(setting, defGetString(lfirst(cell)));
		result_add(fcinfo, cell_outbox(relid), ARG_TEXT(setting->name), ARG_TEXT(value),
				   ARG_TEXT(setting->default_value), ARG_TEXT(setting->description));
	}
}

OUTBOX_FUNCTION(outbox_list_settings);

/* Anyone may see them, as in pg_foreign_table. */
Datum
outbox_list_settings(PG_FUNCTION_ARGS)
{
	List *relids = extension_list_outboxes();
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, relids)
		add_settings(fcinfo, lfirst_oid(cell));
	return (Datum) 0;
}

static void
add_history(const Outbox *outbox, void *fcinfo)
{
	Rows rows = history_read(outbox);

	for (int64 i = 0; i < rows.count; i++)
		result_add(fcinfo, cell_outbox(outbox->relid), ARG_TIME(rows_get_int64(rows, i, 0)),
				   ARG_TEXT(rows_get_text(rows, i, 1)), ARG_TEXT(rows_get_text(rows, i, 2)),
				   cell_name(rows_get_text(rows, i, 3)), ARG_TEXT(rows_get_text(rows, i, 4)));
}

OUTBOX_FUNCTION(outbox_history);

Datum
outbox_history(PG_FUNCTION_ARGS)
{
	InitMaterializedSRF(fcinfo, 0);
	inspect_outboxes(add_history, fcinfo);
	return (Datum) 0;
}

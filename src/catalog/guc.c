/*
 * guc.c
 *		The extension's server settings.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/definer.h"
#include "catalog/guc.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/varlena.h"

bool outbox_publish = true;
int outbox_max_outboxes = 1024;
int outbox_max_topics = 4096;
int outbox_min_rotation_age = 20 * 1000;
int outbox_max_standby_delay = 60 * 60 * 1000;
bool outbox_preloaded = false;

static char *default_table_text;
static UserSetting default_table_setting = {"outbox.default_table"};
static const TableName *default_table;
static TableName server_default_table;

static bool
check_default_table(char **value, void **extra, GucSource source)
{
	List *parts;
	TableName *name;

	if (!SplitIdentifierString(pstrdup(*value), '.', &parts) || parts == NIL || list_length(parts) > 2)
	{
		GUC_check_errhint("Give a table's name, with or without its schema.");
		return false;
	}

	name = guc_malloc(LOG, sizeof(TableName));
	if (name == NULL)
		return false;
	namestrcpy(&name->schema, list_length(parts) == 2 ? linitial(parts) : "");
	namestrcpy(&name->table, llast(parts));
	if (definer_accept_server_source(&default_table_setting, source))
		server_default_table = *name;
	*extra = name;
	return true;
}

static void
assign_default_table(const char *value, void *extra)
{
	default_table = extra;
}

bool
guc_is_default_table_ignored(void)
{
	return definer_is_set_by_caller(&default_table_setting);
}

const TableName *
guc_get_default_table(void)
{
	return guc_is_default_table_ignored() ? &server_default_table : default_table;
}

void
guc_define_settings(void)
{
	outbox_preloaded = process_shared_preload_libraries_in_progress;

	DefineCustomStringVariable("outbox.default_table", "Names the outbox that functions use when given none.",
							   NULL, &default_table_text, "outbox_log", PGC_USERSET, 0, check_default_table,
							   assign_default_table, NULL);
	DefineCustomBoolVariable("outbox.publish", "Lets this server send events to their brokers.", NULL,
							 &outbox_publish, true, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"outbox.min_rotation_age", "Sets the shortest time for which a segment takes new events.", NULL,
		&outbox_min_rotation_age, 20 * 1000, 10, PG_INT32_MAX, PGC_SIGHUP, GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomIntVariable("outbox.max_standby_delay",
							"Sets how long a standby's query may put off the removal of events.", NULL,
							&outbox_max_standby_delay, 60 * 60 * 1000, 0, PG_INT32_MAX, PGC_SIGHUP,
							GUC_UNIT_MS, NULL, NULL, NULL);

	/* Only a preloaded library can define a PGC_POSTMASTER setting. */
	if (!outbox_preloaded)
		return;
	DefineCustomIntVariable("outbox.max_outboxes", "Sets the number of outboxes in all databases together.",
							NULL, &outbox_max_outboxes, 1024, 1, 100000, PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("outbox.max_topics", "Sets the number of topics whose statistics are kept.", NULL,
							&outbox_max_topics, 4096, 16, 1000000, PGC_POSTMASTER, 0, NULL, NULL, NULL);
}

void
guc_require_preload(void)
{
	if (!outbox_preloaded)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg(PRELOAD_MESSAGE),
				errhint(PRELOAD_HINT));
}

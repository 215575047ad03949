/*
 * session.c
 *		Sessions whose inserts into attached tables are not new events.
 *
 * A wrong answer here loses events.  So each test depends only on what the session itself has declared, never
 * on a default that another role can set with ALTER DATABASE or ALTER ROLE, and applies only to a role that
 * could as well disable the trigger.
 */
#include "postgres.h"

#include "compat.h"

#include "attach/session.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "replication/logicalworker.h"
#include "replication/origin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#define ROWS_ALREADY_SENT "outbox.rows_already_sent"

static bool rows_already_sent;

/*
 * PGC_S_TEST validates the SET clause of a function, but also ALTER ROLE and ALTER DATABASE.  Their defaults
 * are refused when a session starts.
 */
static bool
check_rows_already_sent(bool *value, void **extra, GucSource source)
{
	if (!*value || source == PGC_S_SESSION || source == PGC_S_CLIENT || source == PGC_S_TEST)
		return true;
	GUC_check_errdetail("As a default, it would suppress the events of other sessions.");
	GUC_check_errhint("Use SET, SET LOCAL or PGOPTIONS in the session that loads or moves the rows.");
	return false;
}

void
session_define_settings(void)
{
	DefineCustomBoolVariable(ROWS_ALREADY_SENT,
							 "Makes the session's inserts into attached tables emit no events.", NULL,
							 &rows_already_sent, false, PGC_USERSET,
							 GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE | GUC_NOT_WHILE_SEC_REST,
							 check_rows_already_sent, NULL, NULL);
}

bool
session_runs_dump_script(void)
{
	return !check_function_bodies && namespace_search_path[0] == '\0';
}

bool
session_is_superuser_restore(void)
{
	return session_runs_dump_script() && superuser_arg(GetAuthenticatedUserId());
}

/* True if the current trigger was not fired from within another one. */
static bool
is_outermost_trigger(void)
{
	return DatumGetInt32(DirectFunctionCall1(pg_trigger_depth, (Datum) 0)) == 1;
}

bool
session_loads_dumped_row(void)
{
	return session_runs_dump_script() && is_outermost_trigger();
}

static bool
has_reset_value(const char *setting, const char *value)
{
	return strcmp(GetConfigOptionResetString(setting), value) == 0;
}

/*
 * A parallel restore can create a partitioned table's triggers before it has loaded every partition, and a
 * restore of data alone finds them in place.
 *
 * pg_restore gives its name when it connects, so SET application_name does not count.  It then runs SET, so a
 * session that has started with the settings of a dump script does not count either.
 */
static inline bool
is_pg_restore(void)
{
	return session_runs_dump_script() && has_reset_value("application_name", "pg_restore") &&
		   !(has_reset_value("check_function_bodies", "off") && has_reset_value("search_path", ""));
}

bool
session_inserts_sent_rows(Oid relid)
{
	static Oid logged_relid;

	if (likely(!rows_already_sent && !is_pg_restore()))
		return false;

	/* The outer user, so that a caller cannot suppress the events of a SECURITY DEFINER function. */
	if (!object_ownercheck(RelationRelationId, relid, GetOuterUserId()))
	{
		if (rows_already_sent)
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("must be owner of attached table \"%s\" to insert with \"%s\" on",
						   get_rel_name(relid), ROWS_ALREADY_SENT),
					errhint("Connect as its owner, or run RESET %s.", ROWS_ALREADY_SENT));
		return false;
	}

	if (logged_relid != relid)
		ereport(LOG_SERVER_ONLY,
				errmsg("inserts into attached table \"%s\" emit no events because %s", get_rel_name(relid),
					   rows_already_sent ? "\"" ROWS_ALREADY_SENT "\" is on" : "the client is pg_restore"),
				errhidestmt(true), errhidecontext(true));
	logged_relid = relid;
	return true;
}

/*
 * The role alone is no proof: people also set it to load data without checking foreign keys.  And a row that
 * a local trigger inserts while a change is applied exists only here.
 */
bool
session_applies_replicated_row(void)
{
	return SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA &&
		   (IsLogicalWorker() || replorigin_session_origin != InvalidRepOriginId) && is_outermost_trigger();
}

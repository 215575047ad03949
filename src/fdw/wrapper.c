/*
 * wrapper.c
 *		The foreign data wrapper that makes an outbox a table.
 */
#include "postgres.h"

#include "compat.h"

#include "access/reloptions.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/settings.h"
#include "fdw/wrapper.h"

OUTBOX_FUNCTION(outbox_table_handler);
OUTBOX_FUNCTION(outbox_table_validator);

Datum
outbox_table_handler(PG_FUNCTION_ARGS)
{
	FdwRoutine *routine = makeNode(FdwRoutine);

	modify_add_callbacks(routine);
	select_add_callbacks(routine);
	PG_RETURN_POINTER(routine);
}

Datum
outbox_table_validator(PG_FUNCTION_ARGS)
{
	List *options = untransformRelOptions(PG_GETARG_DATUM(0));
	OutboxSettings settings;
	ListCell *cell;

	if (options != NIL && PG_GETARG_OID(1) != ForeignTableRelationId)
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				errmsg("invalid option \"%s\"", linitial_node(DefElem, options)->defname),
				errhint("Give settings to outbox_alter(), and a cluster's properties to outbox_connect()."));

	/* PostgreSQL detects a duplicate option only if both have the same spelling. */
	foreach (cell, options)
	{
		const char *given_name = lfirst_node(DefElem, cell)->defname;
		const char *name = setting_find(given_name)->name;

		if (strcmp(given_name, name) != 0)
			ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
					errmsg("invalid option \"%s\"", given_name), errhint("Write it as %s.", name));
	}
	settings_parse(options, &settings);
	PG_RETURN_VOID();
}

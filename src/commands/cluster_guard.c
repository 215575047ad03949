/*
 * cluster_guard.c
 *		Keeps a cluster's configuration with superusers, and its secrets out of the server log.
 *
 * Properties name files and hosts for the server to open, so setting them takes a superuser.  Besides those,
 * PostgreSQL shows a user mapping's options to the role that it maps, and those of PUBLIC's to the foreign
 * server's owner.  So there may be no other mapping, and no other owner.
 */
#include "postgres.h"

#include "compat.h"

#include "access/reloptions.h"
#include "catalog/cluster.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_user_mapping.h"
#include "commands/cluster_guard.h"
#include "commands/event_trigger.h"
#include "commands/log_filter.h"
#include "miscadmin.h"
#include "sink/registry.h"
#include "utils/acl.h"

void
cluster_guard_require_superuser(void)
{
	if (!superuser())
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("must be superuser to configure a cluster"),
			errhint(
				"Ask a superuser to call outbox_connect(), and to grant you USAGE on the foreign server."));
}

static void
hide_statement(void *arg)
{
	errhidestmt(true);
	errhidecontext(true);
}

void
cluster_guard_hide_statement(ErrorContextCallback *context)
{
	*context = (ErrorContextCallback){.previous = error_context_stack, .callback = hide_statement};
	error_context_stack = context;
}

void
cluster_guard_init(void)
{
	log_filter_install_hook();
}

/* A validator cannot correct a spelling, as outbox_connect() does, so it requires the canonical one. */
static void
check_option(const SinkType *type, DefElem *option, Oid catalog)
{
	const SinkOption *definition = sink_type_resolve_option(type, option->defname);
	const char *name = definition->name;
	const char *value = sink_registry_load(type)->normalize_option(definition, strVal(option->arg), true);
	bool secret = definition->kind == SINK_OPTION_SECRET;

	if (catalog != (secret ? UserMappingRelationId : ForeignServerRelationId))
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				secret ? errmsg("%s property \"%s\" is secret, and belongs in the user mapping for PUBLIC",
								type->display_name, name)
					   : errmsg("%s property \"%s\" belongs in the options of the foreign server",
								type->display_name, name),
				errhint("Call outbox_connect(), which puts each property in its place."));
	if (strcmp(name, option->defname) != 0 || strcmp(value, strVal(option->arg)) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s property \"%s\" is not in its standard spelling", type->display_name, name),
				errhint("Write \"%s\" '%s', or call outbox_connect(), which takes any spelling.", name,
						secret ? "..." : value));
}

OUTBOX_FUNCTION(outbox_cluster_validator);

Datum
outbox_cluster_validator(PG_FUNCTION_ARGS)
{
	Oid catalog = PG_GETARG_OID(1);
	ErrorContextCallback context;
	List *options;
	const SinkType *type;
	ListCell *cell;

	cluster_guard_hide_statement(&context);
	if (catalog == ForeignTableRelationId)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("a cluster has no foreign tables"),
				errhint("Create an outbox with outbox_create()."));
	cluster_guard_require_superuser();

	/* Only a foreign server's options can name a type.  A user mapping's are those of the default type. */
	options = untransformRelOptions(PG_GETARG_DATUM(0));
	type = sink_registry_get_type(catalog == ForeignServerRelationId ? options : NIL);
	foreach (cell, catalog == ForeignServerRelationId ? sink_registry_strip_type(options) : options)
	{
		DefElem *option = lfirst(cell);

		if (option->arg == NULL)
			option->arg = (Node *) makeString("");
		check_option(type, option, catalog);
	}
	error_context_stack = context.previous;
	PG_RETURN_VOID();
}

static void
check_owner(const AlterOwnerStmt *statement)
{
	ForeignServer *cluster = cluster_find(strVal(statement->object));

	if (cluster && !superuser_arg(cluster->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("the owner of cluster \"%s\" must be a superuser", cluster->servername),
				errdetail("The owner of a foreign server can read its secrets."),
				errhint("Grant USAGE on the foreign server instead."));
}

static void
check_mapping(const CreateUserMappingStmt *statement)
{
	if (statement->user->roletype != ROLESPEC_PUBLIC && cluster_find(statement->servername))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cluster \"%s\" can have a user mapping only for PUBLIC", statement->servername),
			errhint(
				"For another login, call outbox_connect() with another name in the argument \"cluster\"."));
}

OUTBOX_FUNCTION(outbox_cluster_guard);

Datum
outbox_cluster_guard(PG_FUNCTION_ARGS)
{
	Node *statement;
	ErrorContextCallback context;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by event trigger manager");
	statement = ((EventTriggerData *) fcinfo->context)->parsetree;

	cluster_guard_hide_statement(&context);
	if (IsA(statement, AlterOwnerStmt))
		check_owner((AlterOwnerStmt *) statement);
	else if (IsA(statement, CreateUserMappingStmt))
		check_mapping((CreateUserMappingStmt *) statement);
	error_context_stack = context.previous;
	PG_RETURN_VOID();
}

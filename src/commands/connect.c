/*
 * connect.c
 *		outbox_connect(), outbox_disconnect() and the view outbox_clusters.
 *
 * The commands are called directly: as SQL text, secrets would reach pg_stat_statements and audit logs.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "catalog/cluster.h"
#include "catalog/dependency.h"
#include "catalog/guc.h"
#include "catalog/outbox.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_foreign_data_wrapper.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/query.h"
#include "commands/cluster_guard.h"
#include "commands/defrem.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "monitor/inspect.h"
#include "nodes/makefuncs.h"
#include "shmem/shared.h"
#include "sink/registry.h"
#include "storage/history.h"
#include "storage/lmgr.h"
#include "util/input.h"
#include "util/options.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#define MASK "********"

/* The OIDs of the outboxes whose setting names this cluster. */
static List *
list_cluster_outboxes(const char *cluster)
{
	List *relids = NIL;
	ListCell *cell;

	foreach (cell, extension_list_outboxes())
	{
		Oid relid = lfirst_oid(cell);
		OutboxSettings settings;
		List *options;

		if (!extension_read_outbox_options(relid, &options))
			continue;
		settings_parse(options, &settings);
		if (settings.cluster && strcmp(settings.cluster, cluster) == 0)
			relids = lappend_oid(relids, relid);
	}
	return relids;
}

static void
add_history(const char *cluster, const char *action, const char *detail)
{
	ListCell *cell;

	foreach (cell, list_cluster_outboxes(cluster))
	{
		Outbox *outbox;

		LockRelationOid(lfirst_oid(cell), AccessShareLock);
		outbox = outbox_find(lfirst_oid(cell));
		if (outbox)
			history_add(outbox, action, NULL, detail);
	}
}

/* Checks privileges and takes the lock for a change of a cluster.  Returns the cluster's name. */
static char *
begin_change(FunctionCallInfo fcinfo, int name_argument, const char *function)
{
	char *input_name = PG_ARGISNULL(name_argument) ? "" : NameStr(*PG_GETARG_NAME(name_argument));
	char *name = input_trim(input_name);

	guc_require_preload();
	cluster_guard_require_superuser();
	PreventCommandIfReadOnly(function);
	if (name[0] == '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("a cluster needs a name"),
				errhint("Leave the argument \"cluster\" out for the default, \"kafka\"."));

	/* Several copies of an application may run the same migration at once. */
	LockDatabaseObject(ForeignDataWrapperRelationId, get_foreign_data_wrapper_oid(CLUSTER_WRAPPER, false), 0,
					   ShareUpdateExclusiveLock);
	shared_announce_change(InvalidOid);

	/*
	 * The outbox setting "cluster" is trimmed too, so no outbox could use a new cluster with the untrimmed
	 * name.
	 */
	return cluster_find(input_name) ? input_name : name;
}

/* Appends the canonical form of a property.  If input is NULL, the property is to be removed. */
static List *
add_change(const SinkType *type, List *changes, const char *input_name, const char *input)
{
	const SinkOption *option = sink_type_resolve_option(type, input_name);
	char *name = pstrdup(option->name);
	Node *value =
		input ? (Node *) makeString(sink_registry_load(type)->normalize_option(option, input, false)) : NULL;
	DefElem *earlier = options_find(changes, name);

	if (earlier == NULL)
		return lappend(changes, makeDefElem(name, value, -1));
	if (!equal(earlier->arg, value))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s property \"%s\" is given twice, with different values", type->display_name, name),
				errhint("Give it once."));
	return changes;
}

/* A secret has one source: setting its value removes its file, and the reverse. */
static List *
remove_other_forms(const SinkType *type, List *changes)
{
	ListCell *cell;

	foreach (cell, list_copy(changes))
	{
		DefElem *change = lfirst(cell);
		const char *other_form = change->arg ? sink_type_get_other_form(type, change->defname) : NULL;

		if (other_form == NULL)
			continue;
		if (options_get_value(changes, other_form))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("%s properties \"%s\" and \"%s\" exclude each other", type->display_name,
						   change->defname, other_form),
					errhint("Give only the file, which keeps the password out of dumps."));
		changes = add_change(type, changes, other_form, NULL);
	}
	return changes;
}

/* The changes that outbox_connect()'s arguments ask for, to a cluster with these stored options. */
static List *
read_changes(const SinkType *type, FunctionCallInfo fcinfo, List *stored_options)
{
	const SinkRoutine *routine = sink_registry_load(type);
	List *inputs = PG_ARGISNULL(1) ? NIL : input_get_json_members(PG_GETARG_JSONB_P(1), "options");
	List *changes = NIL;
	List *derived_options;
	ListCell *cell;

	if (!PG_ARGISNULL(0))
		inputs = lcons(makeDefElem(pstrdup(type->brokers_option),
								   (Node *) makeString(text_to_cstring(PG_GETARG_TEXT_PP(0))), -1),
					   inputs);
	foreach (cell, inputs)
	{
		DefElem *input = lfirst(cell);

		input->defname = pstrdup(sink_type_resolve_option(type, input->defname)->name);
		changes = add_change(type, changes, input->defname, input->arg ? strVal(input->arg) : NULL);
	}

	derived_options =
		routine->derive_options ? routine->derive_options(inputs, changes, stored_options) : NIL;
	foreach (cell, derived_options)
		changes = add_change(type, changes, lfirst_node(DefElem, cell)->defname, defGetString(lfirst(cell)));
	return remove_other_forms(type, changes);
}

static RoleSpec *
make_public_role(void)
{
	RoleSpec *role = makeNode(RoleSpec);

	role->roletype = ROLESPEC_PUBLIC;
	return role;
}

/* The bootstrap superuser owns it, since the caller may be a superuser only for the time of a migration. */
static ForeignServer *
create_cluster(char *name)
{
	CreateForeignServerStmt statement = {T_CreateForeignServerStmt, .servername = name,
										 .fdwname = CLUSTER_WRAPPER};
	const char *similar_name = cluster_find_name_ignoring_case(name);

	if (GetForeignServerByName(name, true))
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("foreign server \"%s\" exists, and is not an outbox cluster", name),
			errhint(
				"Choose another name in the argument \"cluster\", and in the outbox's setting of that name."));
	if (similar_name)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("name \"%s\" differs from that of cluster \"%s\" only in case", name, similar_name),
				errhint("Pass cluster => %s to change that cluster, or choose another name.",
						quote_literal_cstr(similar_name)));
	CreateForeignServer(&statement);
	CommandCounterIncrement();
	AlterForeignServerOwner(name, BOOTSTRAP_SUPERUSERID);
	CommandCounterIncrement();
	return cluster_find(name);
}

static void
alter_secrets(const ForeignServer *cluster, List *edits)
{
	CreateUserMappingStmt create = {T_CreateUserMappingStmt, .user = make_public_role(),
									.servername = cluster->servername};
	AlterUserMappingStmt alter = {T_AlterUserMappingStmt, .user = make_public_role(),
								  .servername = cluster->servername, .options = edits};

	if (!SearchSysCacheExists2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(InvalidOid),
							   ObjectIdGetDatum(cluster->serverid)))
	{
		CreateUserMapping(&create);
		CommandCounterIncrement();
	}
	AlterUserMapping(&alter);
}

/* Returns the names of the properties whose values change, or NULL if there are none. */
static char *
apply_changes(const SinkType *type, const ForeignServer *cluster, List *changes)
{
	AlterForeignServerStmt alter = {T_AlterForeignServerStmt, .servername = cluster->servername};
	List *current = cluster_get_properties(cluster);
	List *secret_edits = NIL;
	char *names = NULL;
	ListCell *cell;

	foreach (cell, changes)
	{
		DefElem *change = lfirst(cell);
		DefElem *old = options_find(current, change->defname);

		if (equal(old ? old->arg : NULL, change->arg))
			continue;
		change->defaction = old == NULL ? DEFELEM_ADD : change->arg ? DEFELEM_SET : DEFELEM_DROP;
		if (sink_type_is_secret(type, change->defname))
			secret_edits = lappend(secret_edits, change);
		else
			alter.options = lappend(alter.options, change);
		names = names ? psprintf("%s, %s", names, change->defname) : change->defname;
	}
	if (alter.options)
		AlterForeignServer(&alter);
	if (secret_edits)
		alter_secrets(cluster, secret_edits);
	CommandCounterIncrement();
	return names;
}

OUTBOX_FUNCTION(outbox_connect);

Datum
outbox_connect(PG_FUNCTION_ARGS)
{
	ErrorContextCallback context;
	char *name;
	List *changes;
	ForeignServer *cluster;
	char *changed_names;
	List *properties;
	const char *brokers;
	List *stored_options;
	const SinkType *type;
	const SinkRoutine *routine;

	cluster_guard_hide_statement(&context);
	name = begin_change(fcinfo, 2, "outbox_connect()");
	cluster = cluster_find(name);
	stored_options = cluster ? cluster->options : NIL;
	type = sink_registry_get_type(stored_options);
	routine = sink_registry_load(type);
	changes = read_changes(type, fcinfo, stored_options);
	changed_names = apply_changes(type, cluster ? cluster : create_cluster(name), changes);

	properties = sink_registry_strip_type(cluster_get_properties(cluster_find(name)));
	brokers = options_get_value(properties, type->brokers_option);
	if (brokers == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s cluster \"%s\" needs brokers", type->display_name, name),
				errhint("Pass them as the first argument, such as '%s'.", type->brokers_example));
	if (routine->validate_options)
		routine->validate_options(properties, changes);
	if (changed_names)
		add_history(name, "connect",
					psprintf("cluster \"%s\" at %s: changed %s", name, brokers, changed_names));

	error_context_stack = context.previous;
	PG_RETURN_VOID();
}

OUTBOX_FUNCTION(outbox_disconnect);

Datum
outbox_disconnect(PG_FUNCTION_ARGS)
{
	char *name = begin_change(fcinfo, 0, "outbox_disconnect()");
	ForeignServer *cluster = cluster_find(name);
	ObjectAddress address;

	if (cluster == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("cluster \"%s\" does not exist", name),
				errhint("The view outbox_clusters lists the clusters."));

	/* Nothing but its user mapping can depend on it. */
	ObjectAddressSet(address, ForeignServerRelationId, cluster->serverid);
	performDeletion(&address, DROP_CASCADE, PERFORM_DELETION_QUIETLY);
	CommandCounterIncrement();
	add_history(name, "disconnect", psprintf("cluster \"%s\"", name));
	PG_RETURN_VOID();
}

static void
push_string(JsonbParseState **state, JsonbIteratorToken token, char *text)
{
	JsonbValue value = {.type = jbvString, .val.string = {.len = (int) strlen(text), .val = text}};

	pushJsonbValue(state, token, &value);
}

static Datum
build_masked_options(const SinkType *type, List *properties)
{
	JsonbParseState *state = NULL;
	ListCell *cell;

	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	foreach (cell, properties)
	{
		DefElem *property = lfirst(cell);

		if (strcmp(property->defname, type->brokers_option) == 0)
			continue;
		push_string(&state, WJB_KEY, property->defname);
		push_string(&state, WJB_VALUE,
					sink_type_is_secret(type, property->defname) ? MASK : strVal(property->arg));
	}
	return JsonbPGetDatum(JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL)));
}

static void
add_cluster_row(ReturnSetInfo *result, const char *name)
{
	ForeignServer *cluster = cluster_find(name);
	ArrayBuildState *outboxes = initArrayResult(REGCLASSOID, CurrentMemoryContext, false);
	const SinkType *type;
	const char *brokers;
	Datum values[4];
	bool nulls[4] = {false};
	ListCell *cell;

	if (cluster == NULL)
		return;
	type = sink_registry_get_type(cluster->options);
	brokers = options_get_value(cluster->options, type->brokers_option);
	foreach (cell, list_cluster_outboxes(name))
		accumArrayResult(outboxes, ObjectIdGetDatum(lfirst_oid(cell)), false, REGCLASSOID,
						 CurrentMemoryContext);

	values[0] = DirectFunctionCall1(namein, CStringGetDatum(name));
	values[1] = brokers ? CStringGetTextDatum(brokers) : 0;
	nulls[1] = brokers == NULL;
	values[2] = build_masked_options(type, sink_registry_strip_type(cluster_get_properties(cluster)));
	values[3] = makeArrayResult(outboxes, CurrentMemoryContext);
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

OUTBOX_FUNCTION(outbox_clusters);

Datum
outbox_clusters(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, cluster_list_names())
		add_cluster_row((ReturnSetInfo *) fcinfo->resultinfo, lfirst(cell));
	return (Datum) 0;
}

/*
 * registry.c
 *		The types of sink, and the loading of their modules.
 */
#include "postgres.h"

#include "compat.h"

#include "sink/kafka/type.h"
#include "sink/registry.h"
#include "sink/scripted/type.h"
#include "util/options.h"

/* The first is the default. */
static const SinkType *const types[] = {
	&kafka_sink_type,
#ifdef OUTBOX_TESTING
	&scripted_sink_type,
#endif
};

/* Parallel to types.  NULL until the module is loaded. */
static const SinkRoutine *routines[lengthof(types)];

static int
get_type_index(const char *name)
{
	for (int i = 0; i < (int) lengthof(types); i++)
		if (strcmp(types[i]->name, name) == 0)
			return i;
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("unrecognized sink type \"%s\"", name));
	pg_unreachable();
}

const SinkType *
sink_registry_get_type(const List *properties)
{
	const char *name = options_get_value(properties, SINK_TYPE_OPTION);

	return types[name ? get_type_index(name) : 0];
}

List *
sink_registry_strip_type(const List *properties)
{
	return list_delete_ptr(list_copy(properties), options_find(properties, SINK_TYPE_OPTION));
}

/* Returns NULL if the module's file does not exist. */
static const SinkRoutine *
load_module(const char *module_name)
{
	MemoryContext caller_context = CurrentMemoryContext;
	const SinkRoutine *(*volatile get_routine)(void) = NULL;

	/* The loader holds no resource when it fails to find the file, so this needs no subtransaction. */
	PG_TRY();
	{
		get_routine = load_external_function(module_name, "outbox_sink_get_routine", true, NULL);
	}
	PG_CATCH();
	{
		if (geterrcode() != ERRCODE_UNDEFINED_FILE)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller_context);
		FlushErrorState();
	}
	PG_END_TRY();
	return get_routine ? get_routine() : NULL;
}

const SinkRoutine *
sink_registry_try_load(const SinkType *type, SinkError *error)
{
	int index = get_type_index(type->name);
	char module_name[NAMEDATALEN];
	const SinkRoutine *routine;

	if (routines[index])
		return routines[index];

	snprintf(module_name, sizeof(module_name), "outbox_%s", type->name);
	routine = load_module(module_name);
	if (routine == NULL)
		sink_error_set(error, SINK_ERROR_CONNECTION,
					   psprintf("Install %s with its headers, then build and install the extension again.",
								type->library_name),
					   "support for %s is not installed: could not load module \"%s\"", type->display_name,
					   module_name);
	else if (routine->api_version != SINK_API_VERSION)
		sink_error_set(error, SINK_ERROR_CONNECTION, "Restart the server to finish upgrading the extension.",
					   "module \"%s\" has interface version %d, but the loaded library requires version %d",
					   module_name, routine->api_version, SINK_API_VERSION);
	else
		routines[index] = routine;
	return routines[index];
}

const SinkRoutine *
sink_registry_load(const SinkType *type)
{
	SinkError error;
	const SinkRoutine *routine = sink_registry_try_load(type, &error);

	if (routine == NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("%s", error.message),
				errhint("%s", error.hint));
	return routine;
}

size_t
sink_registry_match_secret_name(const char *text)
{
	size_t length = 0;

	for (size_t i = 0; i < lengthof(types); i++)
	{
		size_t match_length = sink_type_match_secret_name(types[i], text);

		length = Max(length, match_length);
	}
	return length;
}

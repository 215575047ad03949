/*
 * avro_walk.c
 *		Names, paths, rejections and limits, for every pass over an Avro schema.
 */
#include "postgres.h"

#include "compat.h"

#include "contract/avro/avro_internal.h"

const char *const avro_kind_names[AVRO_UNION + 1] = {
	[AVRO_NULL] = "null",	  [AVRO_BOOLEAN] = "boolean", [AVRO_INT] = "int",	  [AVRO_LONG] = "long",
	[AVRO_FLOAT] = "float",	  [AVRO_DOUBLE] = "double",	  [AVRO_BYTES] = "bytes", [AVRO_STRING] = "string",
	[AVRO_RECORD] = "record", [AVRO_ENUM] = "enum",		  [AVRO_FIXED] = "fixed", [AVRO_ARRAY] = "array",
	[AVRO_MAP] = "map",		  [AVRO_UNION] = "union"};

const char *
avro_get_type_name(const AvroSchema *type)
{
	if (type->logical != NULL)
		return type->logical->name;
	return type->full_name != NULL ? type->full_name : avro_kind_names[type->kind];
}

int
avro_find_member(const AvroSchema *type, Bytes name)
{
	int low = 0;
	int high = type->count;

	while (low < high)
	{
		int middle = (low + high) / 2;
		int order = json_key_compare(name, type->members[middle].name);

		if (order == 0)
			return type->members[middle].index;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return -1;
}

static void
append_path(StringInfo text, const AvroPath *path)
{
	if (path == NULL)
		return;
	check_stack_depth();
	append_path(text, path->parent);

	if (path->key.data == NULL)
		appendStringInfo(text, "/%d", path->key.len);
	else
		json_pointer_append(text, path->key);
}

char *
avro_format_path(const AvroPath *path)
{
	StringInfoData text;

	initStringInfo(&text);
	append_path(&text, path);
	return text.data;
}

bool
avro_reject(AvroWalk *walk, const AvroPath *path, const char *format, ...)
{
	/* A rule names at most two types. */
	char rule[2 * AVRO_MAX_NAME_LENGTH + 200];
	va_list args;

	if (walk->violation == NULL)
		return false;

	va_start(args, format);
	vsnprintf(rule, sizeof(rule), format, args);
	va_end(args);
	walk->violation->rule = pstrdup(rule);
	walk->violation->path = avro_format_path(path);
	return false;
}

void
avro_report_limit_exceeded(const AvroWalk *walk)
{
	if (walk->depth > AVRO_MAX_DEPTH)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("%s is nested too deeply", walk->subject),
				errdetail("The limit is %d levels.", AVRO_MAX_DEPTH),
				errhint("Flatten the structure, and check that no default contains itself."));
	ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("%s is too complex", walk->subject),
			errdetail("It takes more steps than the limit allows."),
			errhint("Use smaller defaults, and unions whose records differ in their first field."));
}

/*
 * validate_function.c
 *		outbox_validate(): checking any payload against any JSON Schema.
 */
#include "postgres.h"
#include "compat.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "parser/parse_coerce.h"
#include "utils/lsyscache.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "contract/json_schema/json_schema.h"

#define MAX_VIOLATIONS 100

/* A query usually passes one schema for all of its rows, so the last one stays compiled. */
typedef struct SchemaCache
{
	MemoryContext memory;
	Jsonb *document; /* NULL unless schema is complete */
	JsonSchema *schema;
} SchemaCache;

static const JsonSchema *
get_compiled_schema(FmgrInfo *flinfo, const Jsonb *document)
{
	SchemaCache *cache = flinfo->fn_extra;
	MemoryContext old_context;

	if (cache == NULL)
	{
		cache = MemoryContextAllocZero(flinfo->fn_mcxt, sizeof(SchemaCache));
		cache->memory = AllocSetContextCreate(flinfo->fn_mcxt, "outbox_validate", ALLOCSET_DEFAULT_SIZES);
		flinfo->fn_extra = cache;
	}
	if (cache->document && VARSIZE(cache->document) == VARSIZE(document) &&
		memcmp(cache->document, document, VARSIZE(document)) == 0)
		return cache->schema;

	cache->document = NULL;
	MemoryContextReset(cache->memory);
	old_context = MemoryContextSwitchTo(cache->memory);
	cache->schema = json_schema_compile(document);
	cache->document = memcpy(palloc(VARSIZE(document)), document, VARSIZE(document));
	MemoryContextSwitchTo(old_context);
	return cache->schema;
}

static Jsonb *
get_json_argument(FunctionCallInfo fcinfo, int argument)
{
	Oid type = getBaseType(get_fn_expr_argtype(fcinfo->flinfo, argument));

	if (type == JSONBOID)
		return PG_GETARG_JSONB_P(argument);
	if (type != JSONOID && !IsBinaryCoercible(type, TEXTOID))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("schema cannot have type %s", format_type_be(type)),
				errhint("Pass it as jsonb, json or text."));
	return DatumGetJsonbP(
		DirectFunctionCall1(jsonb_in, CStringGetDatum(TextDatumGetCString(PG_GETARG_DATUM(argument)))));
}

OUTBOX_FUNCTION(outbox_validate);

Datum
outbox_validate(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	List *violations;
	ListCell *cell;

	/* A strict function would return no rows, and that means "valid". */
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("%s must not be NULL", PG_ARGISNULL(0) ? "schema" : "payload"),
				PG_ARGISNULL(0) ? 0 : errhint("To check a JSON null, pass 'null'::jsonb."));
	violations = json_schema_violations(get_compiled_schema(fcinfo->flinfo, get_json_argument(fcinfo, 0)),
										get_json_argument(fcinfo, 1), MAX_VIOLATIONS);

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, violations)
	{
		const Violation *violation = lfirst(cell);
		Datum values[] = {CStringGetTextDatum(violation->path), CStringGetTextDatum(violation->rule)};
		bool nulls[lengthof(values)] = {false};

		if (violation->over_limit)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("payload cannot be checked against the schema"),
					errdetail("At \"%s\": %s.", violation->path, violation->rule), errhint(OVER_LIMIT_HINT));
		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	return (Datum) 0;
}

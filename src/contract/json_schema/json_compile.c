/*
 * json_compile.c
 *		Compiling a JSON Schema document: its dialect, its subschemas and its limits.
 */
#include "postgres.h"
#include "compat.h"

#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "contract/json_schema/json_compile.h"

#define MAX_SCHEMA_BYTES (4 * 1024 * 1024)
#define MAX_SUBSCHEMAS 20000
#define MAX_NESTING 100
#define MAX_PATTERNS_MB 16
#define MAX_SHOWN_KEYWORDS 5

/* Keywords that by specification validate nothing. */
static const char *const annotations[] = {
	"$schema",	   "$id",	  "$comment",		 "$vocabulary",		 "title",
	"description", "default", "examples",		 "deprecated",		 "readOnly",
	"writeOnly",   "format",  "contentEncoding", "contentMediaType", "contentSchema"};

typedef struct SourceEntry
{
	const char *source;
	SchemaNode *node;
} SourceEntry;

static void
append_location(StringInfo out, const SchemaNode *node)
{
	check_stack_depth();
	if (node == NULL || node->parent == NULL)
		return;
	append_location(out, node->parent);
	json_pointer_append(out, bytes_of_cstring(node->keyword));
	if (node->key.data)
		json_pointer_append(out, node->key);
}

void
compile_report_error(const KeywordContext *context, int sqlstate, const char *detail, const char *hint)
{
	StringInfoData location;

	initStringInfo(&location);
	append_location(&location, context->node);
	if (context->keyword)
		json_pointer_append(&location, bytes_of_cstring(context->keyword));
	ereport(ERROR, errcode(sqlstate),
			errmsg("%s JSON Schema at \"#%s\"",
				   sqlstate == ERRCODE_INVALID_PARAMETER_VALUE ? "invalid" : "unsupported", location.data),
			errdetail_internal("%s", detail), hint ? errhint("%s", hint) : 0);
}

void
compile_record_ignored_keyword(Compiler *compiler, const SchemaNode *node, Bytes keyword)
{
	StringInfo list = compiler->schema->ignored_keywords;

	if (compiler->ignored_keywords > MAX_SHOWN_KEYWORDS ||
		(keyword.len >= 2 && memcmp(keyword.data, "x-", 2) == 0))
		return;
	for (size_t i = 0; i < lengthof(annotations); i++)
		if (bytes_equal(keyword, bytes_of_cstring(annotations[i])))
			return;

	if (list == NULL)
		list = compiler->schema->ignored_keywords = makeStringInfo();
	if (++compiler->ignored_keywords > MAX_SHOWN_KEYWORDS)
	{
		appendStringInfoString(list, " and more");
		return;
	}
	appendStringInfoString(list, list->len > 0 ? ", \"#" : "\"#");
	append_location(list, node);
	json_pointer_append(list, keyword);
	appendStringInfoChar(list, '"');
}

const char *
json_schema_ignored_keywords(const JsonSchema *schema)
{
	return schema->ignored_keywords ? schema->ignored_keywords->data : NULL;
}

Pattern *
compile_regex(const KeywordContext *context, Bytes source)
{
	const char *error_message;
	Pattern *pattern = pattern_compile(source, &error_message);

	if (pattern == NULL)
		compile_report_error(context, ERRCODE_INVALID_PARAMETER_VALUE,
							 psprintf("The regular expression cannot be used: %s.", error_message),
							 "Write it as JavaScript does, with each backslash doubled in JSON.");

	/* A counted group is compiled once for each repeat, so a few bytes can become 64 kB. */
	context->compiler->pattern_bytes += pattern->size;
	if (context->compiler->pattern_bytes > (Size) MAX_PATTERNS_MB * 1024 * 1024)
		compile_report_error(
			context, ERRCODE_PROGRAM_LIMIT_EXCEEDED,
			psprintf("A schema's patterns may take at most %d MB when compiled.", MAX_PATTERNS_MB),
			"Put repeated patterns in \"$defs\" and refer to them.");
	return pattern;
}

char *
compile_string(const KeywordContext *context)
{
	if (context->value.kind != KIND_STRING)
		compile_report_error(context, ERRCODE_INVALID_PARAMETER_VALUE, "The value must be a string.", NULL);
	return pnstrdup(context->value.data, context->value.len);
}

void
compile_add_clause(const KeywordContext *context, Bytes key, SchemaNode *schema, bool in_place)
{
	Clause *clause = palloc(sizeof(Clause));

	*clause = (Clause){context->keyword, key.data ? json_view_of_string(key) : (JsonView){KIND_NULL, 0, NULL},
					   schema, in_place};
	context->node->clauses = lappend(context->node->clauses, clause);
	if (in_place)
		context->node->checks |= CHECKS_IN_PLACE;
}

SchemaNode *
compile_empty_node(const KeywordContext *context, Bytes key)
{
	SchemaNode *node = palloc0(sizeof(SchemaNode));

	CHECK_FOR_INTERRUPTS();
	if (list_length(context->compiler->nodes) >= MAX_SUBSCHEMAS)
		compile_report_error(context, ERRCODE_PROGRAM_LIMIT_EXCEEDED,
							 psprintf("A schema may have at most %d subschemas.", MAX_SUBSCHEMAS),
							 "Put repeated parts in \"$defs\" and refer to them.");
	context->compiler->nodes = lappend(context->compiler->nodes, node);

	node->kinds = KIND_ANY;
	node->length = node->item_count = node->property_count = (CountRange){0, PG_INT32_MAX};
	node->contains_count = (CountRange){1, PG_INT32_MAX};
	node->parent = context->node;
	node->resource = context->node ? context->node->resource : NULL;
	node->keyword = context->keyword;
	node->key = key;
	return node;
}

SchemaNode *
compile_find_node(const Compiler *compiler, JsonView source)
{
	SourceEntry *entry = source.kind == KIND_OBJECT
							 ? hash_search(compiler->nodes_by_source, &source.data, HASH_FIND, NULL)
							 : NULL;

	return entry ? entry->node : NULL;
}

static bool
find_keyword(KeywordContext *context, const char *keyword)
{
	context->keyword = keyword;
	return json_view_find(context->node->source, bytes_of_cstring(keyword), &context->value);
}

static Dialect
parse_dialect(const KeywordContext *context)
{
	char *uri = compile_string(context);
	const char *rest = strstr(uri, "://");

	uri[strcspn(uri, "#")] = '\0';
	if (rest && strcmp(rest, "://json-schema.org/draft/2020-12/schema") == 0)
		return DRAFT_2020;
	if (rest && strcmp(rest, "://json-schema.org/draft-07/schema") == 0)
		return DRAFT_7;
	compile_report_error(
		context, ERRCODE_FEATURE_NOT_SUPPORTED, "Only the dialects 2020-12 and draft 7 are supported.",
		"Use \"https://json-schema.org/draft/2020-12/schema\" or \"http://json-schema.org/draft-07/schema#\".");
}

/* "$schema" and "$id" decide how the other keywords are read, so they come first. */
static void
compile_identity(Compiler *compiler, SchemaNode *node)
{
	KeywordContext context = {compiler, node};
	bool overridden;

	if (find_keyword(&context, "$schema"))
	{
		if (node->parent == NULL)
			compiler->dialect = parse_dialect(&context);
		else if (parse_dialect(&context) != compiler->dialect)
			compile_report_error(&context, ERRCODE_FEATURE_NOT_SUPPORTED,
								 "A schema may use only one dialect.",
								 "Name the dialect at the top of the schema.");
	}
	overridden = compiler->dialect == DRAFT_7 && find_keyword(&context, "$ref");
	refs_assign_resource(&context,
						 find_keyword(&context, "$id") && !overridden ? compile_string(&context) : NULL);
}

SchemaNode *
compile_subschema(const KeywordContext *context, Bytes key, JsonView source)
{
	Compiler *compiler = context->compiler;
	SchemaNode *node = compile_find_node(compiler, source);
	SourceEntry *entry;

	if (node)
		return node;
	node = compile_empty_node(context, key);
	node->source = source;
	if (source.kind == KIND_BOOLEAN)
	{
		node->kinds = source.len ? KIND_ANY : 0;
		return node;
	}
	if (source.kind != KIND_OBJECT)
		compile_report_error(&(KeywordContext){compiler, node}, ERRCODE_INVALID_PARAMETER_VALUE,
							 "A schema must be an object or a boolean.",
							 source.kind == KIND_STRING
								 ? "Write a type as {\"type\": \"string\"}, and encode the schema only once."
								 : NULL);

	check_stack_depth();
	if (++compiler->depth > MAX_NESTING)
		compile_report_error(context, ERRCODE_PROGRAM_LIMIT_EXCEEDED,
							 psprintf("Subschemas may be nested at most %d deep.", MAX_NESTING),
							 "Move inner parts to \"$defs\" and refer to them.");
	entry = hash_search(compiler->nodes_by_source, &source.data, HASH_ENTER, NULL);
	entry->node = node;
	compile_identity(compiler, node);
	compile_keywords(compiler, node);
	compiler->depth--;
	return node;
}

JsonSchema *
json_schema_compile(const Jsonb *document)
{
	HASHCTL by_source = {
		.keysize = sizeof(char *), .entrysize = sizeof(SourceEntry), .hcxt = CurrentMemoryContext};
	Compiler compiler = {.schema = palloc0(sizeof(JsonSchema)), .dialect = DRAFT_2020};
	KeywordContext root_context = {&compiler};
	Jsonb *copy;

	if (VARSIZE(document) > MAX_SCHEMA_BYTES)
		compile_report_error(&root_context, ERRCODE_PROGRAM_LIMIT_EXCEEDED,
							 psprintf("A schema may take at most %d bytes as jsonb.", MAX_SCHEMA_BYTES),
							 "Put repeated parts in \"$defs\" and refer to them.");
	copy = DatumGetJsonbP(datumCopy(PointerGetDatum(document), false, -1));

	compiler.nodes_by_source =
		hash_create("outbox subschemas", 32, &by_source, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	compiler.scratch = AllocSetContextCreate(CurrentMemoryContext, "schema URI", ALLOCSET_DEFAULT_SIZES);
	refs_initialize(&compiler);
	compiler.schema->root = compile_subschema(&root_context, NULL_BYTES, json_view_of(copy));
	refs_resolve(&compiler);

	hash_destroy(compiler.nodes_by_source);
	hash_destroy(compiler.nodes_by_uri);
	MemoryContextDelete(compiler.scratch);
	return compiler.schema;
}

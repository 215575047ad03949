/*
 * json_compile.h
 *		Internal declarations of the JSON Schema compiler.
 *
 * json_compile.c creates a node for each subschema, json_keywords.c fills it in, and json_refs.c resolves the
 * references once every identifier is known.
 */
#ifndef OUTBOX_CONTRACT_JSON_SCHEMA_JSON_COMPILE_H
#define OUTBOX_CONTRACT_JSON_SCHEMA_JSON_COMPILE_H

#include "utils/hsearch.h"

#include "contract/json_schema/json_node.h"

typedef enum Dialect
{
	DRAFT_7 = 1 << 0,
	DRAFT_2020 = 1 << 1
} Dialect;

typedef struct Compiler
{
	JsonSchema *schema;
	Dialect dialect;
	int depth;
	MemoryContext scratch; /* reset after each URI */
	List *nodes;
	HTAB *nodes_by_source;
	HTAB *nodes_by_uri;
	List *references; /* still to be resolved */
	int ignored_keywords;
	Size pattern_bytes;
} Compiler;

/* A keyword being compiled. */
typedef struct KeywordContext
{
	Compiler *compiler;
	SchemaNode *node;
	const char *keyword;
	JsonView value;
} KeywordContext;

/* Raise an ERROR that names the location of context. detail is a whole sentence; hint may be NULL. */
extern void compile_report_error(const KeywordContext *context, int sqlstate, const char *detail,
								 const char *hint) __attribute__((noreturn));

/* Record that node has a keyword that is not applied. */
extern void compile_record_ignored_keyword(Compiler *compiler, const SchemaNode *node, Bytes keyword);

/* Compile a regular expression.  Errors are reported at context. */
extern Pattern *compile_regex(const KeywordContext *context, Bytes source);

/* Create a child of context->node that accepts everything. key may be NULL_BYTES. */
extern SchemaNode *compile_empty_node(const KeywordContext *context, Bytes key);

/* Return the node for a subschema of context->node.  Each object is compiled only once. */
extern SchemaNode *compile_subschema(const KeywordContext *context, Bytes key, JsonView source);

/* Return the node that was compiled from the object "source", or NULL. */
extern SchemaNode *compile_find_node(const Compiler *compiler, JsonView source);

/* Record that context->keyword applies a subschema. */
extern void compile_add_clause(const KeywordContext *context, Bytes key, SchemaNode *schema, bool in_place);

/* Return context->value, which must be a string. */
extern char *compile_string(const KeywordContext *context);

/* Fill in a node from the keywords of its source. */
extern void compile_keywords(Compiler *compiler, SchemaNode *node);

/* Create the URI table.  Must precede the other refs_ functions. */
extern void refs_initialize(Compiler *compiler);

/* Set context->node->resource.  It is a new resource if the node is the root or id is not NULL. */
extern void refs_assign_resource(const KeywordContext *context, const char *id);

/* The keywords "$anchor" and "$dynamicAnchor", and "$ref" and "$dynamicRef". */
extern void refs_add_anchor(const KeywordContext *context);
extern void refs_add_reference(const KeywordContext *context);

/* Resolve every reference.  A cycle of references that apply in place is an ERROR. */
extern void refs_resolve(Compiler *compiler);

#endif

/*
 * json_refs.c
 *		Identifiers, anchors and references within one JSON Schema document.
 */
#include "postgres.h"
#include "compat.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "contract/json_schema/json_compile.h"
#include "contract/json_schema/uri.h"

#define MAX_URI_BYTES 2048

/* A resource's key is its URI. An anchor's key is that URI, "#" and its name. */
typedef struct UriEntry
{
	const char *uri;
	SchemaNode *node;
	int dynamic_anchors; /* for the key "##name": the number of dynamic anchors with that name */
} UriEntry;

static uint32
hash_uri(const void *key, Size size)
{
	const char *uri = *(const char *const *) key;

	return hash_bytes((const unsigned char *) uri, (int) strlen(uri));
}

static int
compare_uris(const void *a, const void *b, Size size)
{
	return strcmp(*(const char *const *) a, *(const char *const *) b);
}

void
refs_initialize(Compiler *compiler)
{
	HASHCTL control = {.keysize = sizeof(char *),
					   .entrysize = sizeof(UriEntry),
					   .hash = hash_uri,
					   .match = compare_uris,
					   .hcxt = CurrentMemoryContext};

	compiler->nodes_by_uri = hash_create("outbox schema URIs", 8, &control,
										 HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
}

static UriEntry *
get_uri_entry(const Compiler *compiler, const char *uri)
{
	bool found;
	UriEntry *entry = hash_search(compiler->nodes_by_uri, &uri, HASH_ENTER, &found);

	if (!found)
		*entry = (UriEntry){.uri = uri};
	return entry;
}

static void
register_node_uri(const KeywordContext *context, const char *uri)
{
	UriEntry *entry = get_uri_entry(context->compiler, uri);

	if (entry->node && entry->node != context->node)
		compile_report_error(context, ERRCODE_INVALID_PARAMETER_VALUE,
							 "Another subschema has the same identifier.", NULL);
	entry->node = context->node;
}

/* The results are valid until the next call. */
static char *
resolve_uri(const KeywordContext *context, const char *reference, char **fragment)
{
	MemoryContext old_context;
	char *uri;

	MemoryContextReset(context->compiler->scratch);
	old_context = MemoryContextSwitchTo(context->compiler->scratch);
	uri = uri_resolve(context->node->resource ? context->node->resource->uri : "", reference, fragment);
	MemoryContextSwitchTo(old_context);
	if (strlen(uri) + strlen(*fragment) > MAX_URI_BYTES)
		compile_report_error(context, ERRCODE_PROGRAM_LIMIT_EXCEEDED,
							 psprintf("A URI may be at most %d bytes long.", MAX_URI_BYTES), NULL);
	return uri;
}

void
refs_assign_resource(const KeywordContext *context, const char *id)
{
	SchemaNode *node = context->node;
	char *anchor;
	char *uri;

	if (id == NULL && node->resource)
		return;
	uri = resolve_uri(context, id ? id : "", &anchor);
	if (node->resource == NULL || strcmp(uri, node->resource->uri) != 0)
	{
		node->resource = palloc(sizeof(Resource));
		*node->resource = (Resource){.uri = pstrdup(uri), .root = node};
		register_node_uri(context, node->resource->uri);
	}
	if (*anchor == '\0')
		return;
	if (context->compiler->dialect != DRAFT_7)
		compile_report_error(context, ERRCODE_INVALID_PARAMETER_VALUE,
							 "An identifier must not have a fragment.",
							 "Use \"$anchor\", or name draft 7 in \"$schema\".");

	/*
	 * Schema generators use each subschema's location as its id.  That needs no entry, since a reference to
	 * it is resolved as a JSON Pointer.
	 */
	if (*anchor != '/')
		register_node_uri(context, psprintf("%s#%s", uri, anchor));
}

static UriEntry *
get_dynamic_anchor_entry(const Compiler *compiler, const char *name)
{
	return get_uri_entry(compiler, psprintf("##%s", name));
}

void
refs_add_anchor(const KeywordContext *context)
{
	SchemaNode *node = context->node;
	char *name;
	char *uri = resolve_uri(context, psprintf("#%s", compile_string(context)), &name);

	if (*name == '\0' || strpbrk(name, "#/"))
		compile_report_error(context, ERRCODE_INVALID_PARAMETER_VALUE, "An anchor must be a plain name.",
							 NULL);
	register_node_uri(context, psprintf("%s#%s", uri, name));
	if (strcmp(context->keyword, "$dynamicAnchor") == 0)
	{
		UriEntry *anchor_entry = get_dynamic_anchor_entry(context->compiler, name);

		/* Anchors of one name share its string, so that the validator can compare pointers. */
		anchor_entry->dynamic_anchors++;
		node->dynamic_anchor = anchor_entry->uri + strlen("##");
		node->resource->dynamic_anchors = lappend(node->resource->dynamic_anchors, node);
	}
}

void
refs_add_reference(const KeywordContext *context)
{
	KeywordContext *reference = palloc(sizeof(KeywordContext));

	*reference = *context;
	context->compiler->references = lappend(context->compiler->references, reference);
}

/* Remove the first token from *pointer and return it, unescaped in place. */
static Bytes
pop_pointer_token(char **pointer)
{
	char *start = *pointer + 1;
	char *in = start;
	char *out = start;

	for (; *in && *in != '/'; in++)
	{
		if (in[0] == '~' && (in[1] == '0' || in[1] == '1'))
			*out++ = *++in == '0' ? '~' : '/';
		else
			*out++ = *in;
	}
	*pointer = in;
	return bytes_of(start, (int) (out - start));
}

static bool
descend_by_token(JsonView *view, Bytes token)
{
	char *digits;
	long index;

	if (view->kind == KIND_OBJECT)
		return json_view_find(*view, token, view);
	digits = pnstrdup(token.data, token.len);
	index = strtol(digits, NULL, 10);
	if (view->kind != KIND_ARRAY || token.len == 0 || digits[strspn(digits, "0123456789")] != '\0' ||
		index >= json_view_get_count(*view))
		return false;
	*view = json_view_get_child(*view, (int) index);
	return true;
}

/* The target may be under an unknown keyword, in which case it has not been compiled yet. */
static SchemaNode *
resolve_pointer(Compiler *compiler, SchemaNode *root, char *pointer)
{
	KeywordContext nearest = {compiler, root};
	JsonView view = root->source;
	Bytes key = NULL_BYTES;

	while (*pointer)
	{
		SchemaNode *ancestor = compile_find_node(compiler, view);

		key = pop_pointer_token(&pointer);
		if (ancestor)
		{
			nearest = (KeywordContext){compiler, ancestor, pnstrdup(key.data, key.len)};
			key = NULL_BYTES;
		}
		if (!descend_by_token(&view, key.data ? key : bytes_of_cstring(nearest.keyword)))
			return NULL;
	}
	return compile_subschema(&nearest, key, view);
}

static SchemaNode *
find_target(const KeywordContext *context, char **fragment)
{
	char *uri = resolve_uri(context, compile_string(context), fragment);
	SchemaNode *target = get_uri_entry(context->compiler, uri)->node;

	if (target == NULL)
		compile_report_error(context, ERRCODE_FEATURE_NOT_SUPPORTED,
							 "The reference leads outside the document, and nothing is ever fetched.",
							 "Copy the other schema, with its \"$id\", into \"$defs\".");
	*fragment = pstrdup(*fragment);
	if (**fragment == '/')
		target = resolve_pointer(context->compiler, target, pstrdup(*fragment));
	else if (**fragment != '\0')
		target = get_uri_entry(context->compiler, psprintf("%s#%s", uri, *fragment))->node;
	if (target == NULL)
		compile_report_error(context, ERRCODE_INVALID_PARAMETER_VALUE,
							 "The reference leads to nothing in the document.", NULL);
	return target;
}

static void
resolve_reference(const KeywordContext *context)
{
	char *fragment;
	SchemaNode *target = find_target(context, &fragment);

	if (strcmp(context->keyword, "$dynamicRef") == 0 && target->dynamic_anchor &&
		strcmp(target->dynamic_anchor, fragment) == 0 &&
		get_dynamic_anchor_entry(context->compiler, fragment)->dynamic_anchors > 1)
	{
		context->node->dynamic_ref = target;
		context->node->checks |= CHECKS_IN_PLACE;
		context->compiler->schema->has_dynamic_refs = true;
		return;
	}
	context->node->all_of = lappend(context->node->all_of, target);
	compile_add_clause(context, NULL_BYTES, target, true);
}

/* Compute node->height.  A cycle is an ERROR: a schema that applies itself in place would not terminate. */
static int
measure_height(Compiler *compiler, SchemaNode *node, int depth)
{
	KeywordContext context = {compiler, node};
	int height = 1;
	ListCell *cell;

	check_stack_depth();
	if (node->height < 0)
		compile_report_error(&context, ERRCODE_INVALID_PARAMETER_VALUE,
							 "The subschema refers to itself in an endless circle.",
							 "A schema can recur only for a property or an item.");
	if (depth + node->height > MAX_APPLIED_DEPTH)
		compile_report_error(&context, ERRCODE_PROGRAM_LIMIT_EXCEEDED,
							 psprintf("A chain of references may be at most %d long.", MAX_APPLIED_DEPTH),
							 NULL);
	if (node->height > 0)
		return node->height;

	node->height = -1;
	foreach (cell, node->clauses)
	{
		Clause *clause = lfirst(cell);
		int child_height = clause->in_place ? measure_height(compiler, clause->schema, depth + 1) : 0;

		height = Max(height, child_height + 1);
	}
	node->height = height;
	return height;
}

void
refs_resolve(Compiler *compiler)
{
	ListCell *cell;

	/* The list grows when a pointer's target is compiled for the first time. */
	foreach (cell, compiler->references)
	{
		CHECK_FOR_INTERRUPTS();
		resolve_reference(lfirst(cell));
	}
	foreach (cell, compiler->nodes)
		measure_height(compiler, lfirst(cell), 0);
}

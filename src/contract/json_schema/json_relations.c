/*
 * json_relations.c
 *		Equivalence and disjointness of schemas, for the compatibility check.
 */
#include "postgres.h"
#include "compat.h"

#include "miscadmin.h"

#include "contract/json_schema/json_compat.h"

#define PAIR_STEPS 10
#define MAX_EXCLUSION_DEPTH 8

typedef struct EquivalenceEntry
{
	const SchemaNode *pair[2];
	bool same;
} EquivalenceEntry;

static bool
clauses_equivalent(Comparison *c, const Clause *a, const Clause *b)
{
	compat_consume_steps(c, 1 + a->value.len / 16);
	return strcmp(a->keyword, b->keyword) == 0 && json_view_compare(a->value, b->value) == 0 &&
		   compat_schemas_equivalent(c, a->schema, b->schema);
}

/*
 * A pair is assumed equivalent while it is being compared.  If it is not, the cache entries that were added
 * under that assumption are removed.
 */
bool
compat_schemas_equivalent(Comparison *c, const SchemaNode *a, const SchemaNode *b)
{
	const SchemaNode *pair[2] = {a, b};
	int initial_assumption_count = list_length(c->assumed_equivalent);
	EquivalenceEntry *entry;
	bool found;
	bool same = true;

	if (a == NULL || b == NULL || a == b)
		return a == b;
	if (a->kinds != b->kinds || list_length(a->clauses) != list_length(b->clauses) ||
		c->depth >= MAX_APPLIED_DEPTH)
		return false;
	if (c->equivalence_cache == NULL)
		c->equivalence_cache = hash_create("outbox schema pairs", 64,
										   &(HASHCTL){.keysize = sizeof(pair),
													  .entrysize = sizeof(EquivalenceEntry),
													  .hcxt = CurrentMemoryContext},
										   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	compat_consume_steps(c, PAIR_STEPS);
	entry = hash_search(c->equivalence_cache, pair, HASH_ENTER, &found);
	if (found)
		return entry->same;

	check_stack_depth();
	entry->same = true;
	c->assumed_equivalent = lappend(c->assumed_equivalent, entry);
	c->depth++;
	for (int i = 0; same && i < list_length(a->clauses); i++)
		same = clauses_equivalent(c, list_nth(a->clauses, i), list_nth(b->clauses, i));
	c->depth--;
	if (same)
		return true;

	for (int i = initial_assumption_count + 1; i < list_length(c->assumed_equivalent); i++)
		hash_search(c->equivalence_cache, list_nth(c->assumed_equivalent, i), HASH_REMOVE, NULL);
	c->assumed_equivalent = list_truncate(c->assumed_equivalent, initial_assumption_count);
	entry->same = false;
	return false;
}

static List *
list_keyword_clauses(Comparison *c, const SchemaNode *node, const char *keyword)
{
	List *clauses = NIL;
	ListCell *cell;

	compat_consume_steps(c, PAIR_STEPS + list_length(node->clauses));
	foreach (cell, node->clauses)
		if (strcmp(((const Clause *) lfirst(cell))->keyword, keyword) == 0)
			clauses = lappend(clauses, lfirst(cell));
	return clauses;
}

bool
writer_has_same_keyword(Comparison *c, const Writer *writer, const SchemaNode *reader, const char *keyword)
{
	List *reader_clauses = list_keyword_clauses(c, reader, keyword);
	ListCell *cell;

	foreach (cell, writer->constraints)
	{
		List *writer_clauses = list_keyword_clauses(c, lfirst(cell), keyword);
		bool same = list_length(writer_clauses) == list_length(reader_clauses);

		for (int i = 0; same && i < list_length(reader_clauses); i++)
			same = clauses_equivalent(c, list_nth(writer_clauses, i), list_nth(reader_clauses, i));
		if (same)
			return true;
	}
	return false;
}

static bool excludes_node(Comparison *c, const Writer *writer, const SchemaNode *node, int depth);

/* If either side's values can be enumerated, test each of them. */
static bool
excludes_by_value(Comparison *c, const Writer *writer, const SchemaNode *node)
{
	Writer intersection = writer_intersect(c, writer, list_make1(unconstify(SchemaNode *, node)));
	List *values;

	return writer_enumerate_values(c, &intersection, &values) && values == NIL;
}

static bool
excludes_by_bounds(const Writer *writer, const SchemaNode *node)
{
	ListCell *cell;

	foreach (cell, node->bounds)
	{
		const Bound *bound = lfirst(cell);

		if (writer_is_within_bound(writer, &(Bound){bound->value, -bound->direction, !bound->exclusive}))
			return true;
	}
	return false;
}

/* Objects are usually disjoint by a property that only one has, or by a tag property with disjoint values. */
static bool
excludes_by_property(Comparison *c, const Writer *writer, const SchemaNode *node, int depth)
{
	for (int i = 0; i < node->nproperties; i++)
	{
		const Property *property = &node->properties[i];
		Writer child;

		compat_consume_steps(c, list_length(writer->constraints));
		if (property->required && !writer_declares(c, writer, property->name))
			return true;
		if (!property->required && !writer_requires(writer, property->name))
			continue;
		child = writer_get_property(c, writer, property->name);
		if (child.kinds == 0 || (property->schema && excludes_node(c, &child, property->schema, depth + 1)))
			return true;
	}
	return false;
}

static int
count_excluded(Comparison *c, const Writer *writer, const List *nodes, int depth)
{
	int count = 0;
	ListCell *cell;

	foreach (cell, nodes)
		count += excludes_node(c, writer, lfirst(cell), depth + 1);
	return count;
}

static bool
excludes_node(Comparison *c, const Writer *writer, const SchemaNode *node, int depth)
{
	Writer common = *writer;

	compat_consume_steps(c, 1);
	common.kinds &= node->kinds;
	if (common.kinds == 0 || excludes_by_value(c, &common, node))
		return true;
	if (depth >= MAX_EXCLUSION_DEPTH)
		return false;
	if (!(common.kinds & ~KIND_NUMBER) && excludes_by_bounds(&common, node))
		return true;
	if (common.kinds == KIND_OBJECT && excludes_by_property(c, &common, node, depth))
		return true;
	return count_excluded(c, &common, node->all_of, depth) > 0 ||
		   (node->any_of && count_excluded(c, &common, node->any_of, depth) == list_length(node->any_of)) ||
		   (node->one_of && count_excluded(c, &common, node->one_of, depth) == list_length(node->one_of));
}

bool
writer_excludes(Comparison *c, const Writer *writer, const SchemaNode *node)
{
	return excludes_node(c, writer, node, 0);
}

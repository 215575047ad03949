/*
 * json_compat.h
 *		Internal declarations of the JSON Schema compatibility check.
 *
 * The check tries to prove that the reader schema accepts every value that the writer schema accepts, one
 * reader keyword at a time.  Ignoring a writer keyword is always safe, since that only enlarges the writer's
 * set of values.  Anything that is not proved is reported as incompatible.
 */
#ifndef OUTBOX_CONTRACT_JSON_SCHEMA_JSON_COMPAT_H
#define OUTBOX_CONTRACT_JSON_SCHEMA_JSON_COMPAT_H

#include "utils/hsearch.h"

#include "contract/json_schema/json_node.h"

/* The constraints on the writer's values at one path in the payload. */
typedef struct Writer
{
	int kinds;
	List *constraints; /* SchemaNodes that each value satisfies */
	List *choices;	   /* Choices among the constraints that have not been split into cases */
	List *related;	   /* the constraints, and nodes that may also apply; all can declare properties */
	List *inherited;   /* related nodes that come from the enclosing object or array */
	List *excluded;	   /* alternatives that cannot match, and so declare no properties */
} Writer;

/* A value satisfies at least one of the branches, each a List of SchemaNodes. */
typedef struct Choice
{
	List *branches;
	const List *alternatives; /* the "anyOf" or "oneOf" that it comes from, or NIL */
} Choice;

typedef struct Comparison
{
	int64 steps;
	int depth;
	StringInfoData path;
	Violation failure; /* the most recent failure */
	List *proofs;	   /* in progress or complete, so that recursive schemas terminate */
	HTAB *equivalence_cache;
	List *assumed_equivalent;
} Comparison;

/* ---- json_compat.c ---- */

/* Subtract steps from c->steps.  Raises an ERROR if the budget is exhausted. */
extern void compat_consume_steps(Comparison *c, int64 steps);

/* Store the current path and the formatted rule in c->failure, and return false. */
extern bool compat_record_failure(Comparison *c, const char *format, ...) pg_attribute_printf(2, 3);

/* True if node accepts value, or if pattern matches name.  Both consume steps. */
extern bool compat_accepts(Comparison *c, const SchemaNode *node, JsonView value);
extern bool compat_matches(Comparison *c, const Pattern *pattern, Bytes name);

/* True if reader provably accepts every value of writer. */
extern bool compat_covers(Comparison *c, const Writer *writer, const SchemaNode *reader);

/* compat_covers() for the item or property at path_segment.  A NULL reader accepts everything. */
extern bool compat_covers_child(Comparison *c, Bytes path_segment, const Writer *writer,
								const SchemaNode *reader);

/* True if the writer's range is within the reader's.  A failure names the keyword "min" or "max" + suffix. */
extern bool compat_covers_count(Comparison *c, CountRange writer, CountRange reader, const char *suffix);

/* ---- json_compat_containers.c ---- */

extern bool compat_covers_array(Comparison *c, const Writer *writer, const SchemaNode *reader);
extern bool compat_covers_object(Comparison *c, const Writer *writer, const SchemaNode *reader);

/* ---- json_relations.c ---- */

/* True if a and b have the same keywords and values, ignoring annotations.  Either may be NULL. */
extern bool compat_schemas_equivalent(Comparison *c, const SchemaNode *a, const SchemaNode *b);

/* True if one of the writer's constraints has the same clauses for keyword as reader has. */
extern bool writer_has_same_keyword(Comparison *c, const Writer *writer, const SchemaNode *reader,
									const char *keyword);

/* True if node provably accepts none of the writer's values. */
extern bool writer_excludes(Comparison *c, const Writer *writer, const SchemaNode *node);

/* ---- json_writer.c ---- */

/* Create a Writer from lists of constraints and of additional related nodes. */
extern Writer writer_create(Comparison *c, List *constraints, List *related);

/* Return a copy of writer, restricted to the values that also satisfy all of nodes. */
extern Writer writer_intersect(Comparison *c, const Writer *writer, List *nodes);

/* Return a copy of writer, restricted to one branch of its first choice. */
extern Writer writer_choose_branch(Comparison *c, const Writer *writer, List *branch);

/* If the writer's values can be enumerated, set *values to a List of JsonView pointers and return true. */
extern bool writer_enumerate_values(Comparison *c, const Writer *writer, List **values);

/* Intersect the CountRanges at offset "field" of the writer's constraints. */
extern CountRange writer_get_count_range(const Writer *writer, size_t field);

/* True if all of the writer's numbers satisfy bound. */
extern bool writer_is_within_bound(const Writer *writer, const Bound *bound);

/* True if all of the writer's numbers are multiples of divisor. */
extern bool writer_is_multiple_of(Comparison *c, const Writer *writer, const JsonNumber *divisor);

/* ---- json_writer_children.c ---- */

/* The writer of the item with this index. */
extern Writer writer_get_item(Comparison *c, const Writer *writer, int index);

/* The writer of the property with this name. */
extern Writer writer_get_property(Comparison *c, const Writer *writer, Bytes name);

/*
 * Return the Writer for the properties that no constraint names and that match pattern.  If pattern is NULL,
 * they are those that match none of the constraints' patterns.
 */
extern Writer writer_get_unnamed_property(Comparison *c, const Writer *writer, const Pattern *pattern);

/* True if the writer requires the property, or declares it: by name, by pattern, or as a map. */
extern bool writer_requires(const Writer *writer, Bytes name);
extern bool writer_declares(Comparison *c, const Writer *writer, Bytes name);

/*
 * List the subschemas that the node's own "properties", "patternProperties" and "additionalProperties" apply
 * to the property "name".
 */
extern List *schema_node_list_property_schemas(Comparison *c, const SchemaNode *node, Bytes name);

/* Return the subschema that node applies to the item at index, or NULL. */
extern SchemaNode *schema_node_get_item_schema(const SchemaNode *node, int index);

/* Return the node's subschema for a pattern with the same source text, or NULL. */
extern SchemaNode *schema_node_find_pattern_schema(const SchemaNode *node, const Pattern *pattern);

#endif

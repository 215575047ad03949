/*
 * json_writer_children.c
 *		The constraints of a Writer on its items and properties.
 */
#include "postgres.h"
#include "compat.h"

#include "contract/json_schema/json_compat.h"

static List *
append_if_not_null(List *list, SchemaNode *node)
{
	return node ? lappend(list, node) : list;
}

SchemaNode *
schema_node_get_item_schema(const SchemaNode *node, int index)
{
	return index < list_length(node->prefix_items) ? list_nth(node->prefix_items, index) : node->items;
}

List *
schema_node_list_property_schemas(Comparison *c, const SchemaNode *node, Bytes name)
{
	const Property *property = schema_node_find_property(node, name);
	List *schemas = append_if_not_null(NIL, property ? property->schema : NULL);
	ListCell *cell;

	compat_consume_steps(c, 2);
	foreach (cell, node->pattern_properties)
	{
		const PatternProperty *entry = lfirst(cell);

		if (compat_matches(c, entry->pattern, name))
			schemas = lappend(schemas, entry->schema);
	}
	return schemas ? schemas : append_if_not_null(NIL, node->additional_properties);
}

SchemaNode *
schema_node_find_pattern_schema(const SchemaNode *node, const Pattern *pattern)
{
	ListCell *cell;

	foreach (cell, node->pattern_properties)
	{
		const PatternProperty *entry = lfirst(cell);

		if (bytes_equal(entry->pattern->source, pattern->source))
			return entry->schema;
	}
	return NULL;
}

/* List node and every subschema that it may apply in place. */
static List *
list_applied_in_place(Comparison *c, SchemaNode *node)
{
	return writer_create(c, NIL, list_make1(node)).related;
}

static bool
may_evaluate_item(Comparison *c, SchemaNode *owner, int index)
{
	List *nodes = list_applied_in_place(c, owner);
	ListCell *cell;

	foreach (cell, nodes)
	{
		const SchemaNode *node = lfirst(cell);

		if (schema_node_get_item_schema(node, index) || node->contains ||
			(node != owner && node->unevaluated_items))
			return true;
	}
	return false;
}

Writer
writer_get_item(Comparison *c, const Writer *writer, int index)
{
	List *constraints = NIL;
	List *related = NIL;
	ListCell *cell;

	compat_consume_steps(c, list_length(writer->related));
	foreach (cell, writer->constraints)
	{
		SchemaNode *constraint = lfirst(cell);

		constraints = append_if_not_null(constraints, schema_node_get_item_schema(constraint, index));
		if (constraint->unevaluated_items && !may_evaluate_item(c, constraint, index))
			constraints = lappend(constraints, constraint->unevaluated_items);
	}
	foreach (cell, writer->related)
	{
		const SchemaNode *node = lfirst(cell);

		related = append_if_not_null(related, schema_node_get_item_schema(node, index));
		related = append_if_not_null(related, node->contains);
		related = append_if_not_null(related, node->unevaluated_items);
	}
	return writer_create(c, constraints, related);
}

/* A NULL name represents any property that the writer does not name. */
static bool
may_evaluate_property(Comparison *c, SchemaNode *owner, Bytes name)
{
	List *nodes = list_applied_in_place(c, owner);
	ListCell *cell;

	foreach (cell, nodes)
	{
		const SchemaNode *node = lfirst(cell);

		if (name.data ? schema_node_list_property_schemas(c, node, name) != NIL
					  : node->pattern_properties || node->additional_properties)
			return true;
		if (node != owner && node->unevaluated_properties)
			return true;
	}
	return false;
}

static List *
append_unevaluated(Comparison *c, List *constraints, SchemaNode *constraint, Bytes name)
{
	if (constraint->unevaluated_properties && !may_evaluate_property(c, constraint, name))
		return lappend(constraints, constraint->unevaluated_properties);
	return constraints;
}

Writer
writer_get_property(Comparison *c, const Writer *writer, Bytes name)
{
	List *constraints = NIL;
	List *related = NIL;
	ListCell *cell;

	foreach (cell, writer->constraints)
		constraints = append_unevaluated(
			c, list_concat(constraints, schema_node_list_property_schemas(c, lfirst(cell), name)),
			lfirst(cell), name);
	foreach (cell, writer->related)
	{
		const SchemaNode *node = lfirst(cell);

		related = append_if_not_null(list_concat(related, schema_node_list_property_schemas(c, node, name)),
									 node->unevaluated_properties);
	}
	return writer_create(c, constraints, related);
}

Writer
writer_get_unnamed_property(Comparison *c, const Writer *writer, const Pattern *pattern)
{
	List *constraints = NIL;
	List *related = NIL;
	ListCell *cell;
	ListCell *entry;

	foreach (cell, writer->constraints)
	{
		SchemaNode *constraint = lfirst(cell);

		/* The check does not determine whether two different patterns overlap. */
		if (pattern && constraint->pattern_properties)
			constraints =
				append_if_not_null(constraints, schema_node_find_pattern_schema(constraint, pattern));
		else
			constraints = append_if_not_null(constraints, constraint->additional_properties);
		constraints = append_unevaluated(c, constraints, constraint, NULL_BYTES);
	}
	foreach (cell, writer->related)
	{
		const SchemaNode *node = lfirst(cell);

		compat_consume_steps(c, 1 + list_length(node->pattern_properties));
		foreach (entry, node->pattern_properties)
			related = lappend(related, ((PatternProperty *) lfirst(entry))->schema);
		related = append_if_not_null(append_if_not_null(related, node->additional_properties),
									 node->unevaluated_properties);
	}
	return writer_create(c, constraints, related);
}

bool
writer_requires(const Writer *writer, Bytes name)
{
	ListCell *cell;

	foreach (cell, writer->constraints)
	{
		const Property *property = schema_node_find_property(lfirst(cell), name);

		if (property && property->required)
			return true;
	}
	return false;
}

/*
 * True if node has keywords.  As the schema of other properties, it then makes the object a map; true and
 * false do not.
 */
static bool
describes_values(const SchemaNode *node)
{
	return node && node->clauses != NIL;
}

static bool
node_declares(Comparison *c, const SchemaNode *node, Bytes name)
{
	ListCell *cell;

	compat_consume_steps(c, 1 + list_length(node->dependencies));
	if (schema_node_find_property(node, name) || describes_values(node->additional_properties) ||
		describes_values(node->unevaluated_properties) || describes_values(node->property_names) ||
		node->property_count.min > node->nproperties || node->value_sets)
		return true;
	foreach (cell, node->dependencies)
		if (bytes_equal(((const Dependency *) lfirst(cell))->property_name, name))
			return true;
	foreach (cell, node->pattern_properties)
		if (compat_matches(c, ((const PatternProperty *) lfirst(cell))->pattern, name))
			return true;
	return false;
}

bool
writer_declares(Comparison *c, const Writer *writer, Bytes name)
{
	ListCell *cell;

	foreach (cell, writer->related)
	{
		const SchemaNode *node = lfirst(cell);

		if ((node->kinds & KIND_OBJECT) && node_declares(c, node, name))
			return true;
	}
	return false;
}

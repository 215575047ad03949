/*
 * json_compat_containers.c
 *		Proving that one JSON Schema accepts all the arrays and objects that another does.
 */
#include "postgres.h"
#include "compat.h"

#include "mb/pg_wchar.h"

#include "contract/json_schema/json_compat.h"

#define WILDCARD_SEGMENT bytes_of("*", 1)
#define MAX_SHOWN_NAME_BYTES 100

/* List reader and the subschemas that it always applies in place.  What they evaluate is always evaluated. */
static List *
list_always_applied(Comparison *c, const SchemaNode *reader)
{
	return writer_create(c, list_make1(unconstify(SchemaNode *, reader)), NIL).constraints;
}

static const SchemaNode *
get_reader_item_schema(Comparison *c, const SchemaNode *reader, int index)
{
	List *applied = reader->unevaluated_items ? list_always_applied(c, reader) : NIL;
	ListCell *cell;

	foreach (cell, applied)
	{
		const SchemaNode *node = lfirst(cell);

		if (schema_node_get_item_schema(node, index) || (node != reader && node->unevaluated_items))
			return schema_node_get_item_schema(reader, index);
	}
	return applied ? reader->unevaluated_items : schema_node_get_item_schema(reader, index);
}

static bool
covers_contains(Comparison *c, const Writer *writer, const SchemaNode *reader)
{
	ListCell *cell;

	foreach (cell, writer->constraints)
	{
		const SchemaNode *constraint = lfirst(cell);

		if (compat_schemas_equivalent(c, constraint->contains, reader->contains))
			return compat_covers_count(c, constraint->contains_count, reader->contains_count, "Contains");
	}
	return compat_record_failure(c, "contains: is new or different");
}

bool
compat_covers_array(Comparison *c, const Writer *writer, const SchemaNode *reader)
{
	CountRange count = writer_get_count_range(writer, offsetof(SchemaNode, item_count));
	int longest_prefix = list_length(reader->prefix_items);
	bool unique = false;
	ListCell *cell;

	foreach (cell, writer->related)
		longest_prefix = Max(longest_prefix, list_length(((const SchemaNode *) lfirst(cell))->prefix_items));

	/* The first item after the longest prefix represents all later items. */
	for (int i = 0; i <= longest_prefix && i < count.max; i++)
	{
		Writer item = writer_get_item(c, writer, i);

		if (item.kinds == 0)
			count.max = i;
		else if (!compat_covers_child(
					 c, i < longest_prefix ? bytes_of_cstring(psprintf("%d", i)) : WILDCARD_SEGMENT, &item,
					 get_reader_item_schema(c, reader, i)))
			return false;
	}

	foreach (cell, writer->constraints)
		unique |= ((const SchemaNode *) lfirst(cell))->unique_items;
	if (reader->unique_items && !unique && count.max > 1)
		return compat_record_failure(c, "uniqueItems: is stricter");
	return compat_covers_count(c, count, reader->item_count, "Items") &&
		   (reader->contains == NULL || covers_contains(c, writer, reader));
}

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return json_key_compare(*(const Bytes *) lfirst(a), *(const Bytes *) lfirst(b));
}

/* Every name in "properties" and "required" of the nodes, once each, as pointers to Bytes. */
static List *
collect_property_names(Comparison *c, const List *nodes)
{
	List *all_names = NIL;
	List *names = NIL;
	ListCell *cell;

	foreach (cell, nodes)
	{
		SchemaNode *node = lfirst(cell);

		compat_consume_steps(c, 1 + (int64) node->nproperties * 4);
		for (int i = 0; i < node->nproperties; i++)
			all_names = lappend(all_names, &node->properties[i].name);
	}
	list_sort(all_names, compare_names);
	foreach (cell, all_names)
		if (names == NIL || compare_names(list_last_cell(names), cell) != 0)
			names = lappend(names, lfirst(cell));
	return names;
}

/*
 * True if the reader's unevaluatedProperties may apply to the property "name".  If name is NULL, the property
 * is an unnamed one that matches pattern, or any unnamed one if pattern is NULL too.
 */
static bool
may_be_unevaluated(Comparison *c, const SchemaNode *reader, Bytes name, const Pattern *pattern)
{
	List *applied = reader->unevaluated_properties ? list_always_applied(c, reader) : NIL;
	ListCell *cell;

	foreach (cell, applied)
	{
		const SchemaNode *node = lfirst(cell);

		if (node->additional_properties || (node != reader && node->unevaluated_properties) ||
			(name.data ? schema_node_list_property_schemas(c, node, name) != NIL
					   : pattern && schema_node_find_pattern_schema(node, pattern)))
			return false;
	}
	return applied != NIL;
}

static bool
covers_named_property(Comparison *c, const Writer *writer, const SchemaNode *reader, Bytes name,
					  int *possible_count)
{
	Writer child = writer_get_property(c, writer, name);
	List *schemas;
	ListCell *cell;

	/* This is the check's only assumption: the writer does not use a name that only the reader declares. */
	if (child.kinds == 0 || !writer_declares(c, writer, name))
		return true;
	(*possible_count)++;

	schemas = schema_node_list_property_schemas(c, reader, name);
	if (may_be_unevaluated(c, reader, name, NULL))
		schemas = lappend(schemas, reader->unevaluated_properties);
	foreach (cell, schemas)
		if (!compat_covers_child(c, name, &child, lfirst(cell)))
			return false;
	return true;
}

/* Check the unnamed properties that match the writer's pattern or, if it is NULL, none of its patterns. */
static bool
covers_pattern_properties(Comparison *c, const Writer *writer, const SchemaNode *reader,
						  const Pattern *pattern, bool *closed)
{
	Writer child = writer_get_unnamed_property(c, writer, pattern);

	*closed &= child.kinds == 0;
	if (pattern && schema_node_find_pattern_schema(reader, pattern))
		return true;
	return compat_covers_child(c, WILDCARD_SEGMENT, &child,
							   may_be_unevaluated(c, reader, NULL_BYTES, pattern)
								   ? reader->unevaluated_properties
								   : reader->additional_properties);
}

/* Sets *closed if the writer has no unnamed properties. */
static bool
covers_unnamed_properties(Comparison *c, const Writer *writer, const SchemaNode *reader, bool *closed)
{
	ListCell *constraint;
	ListCell *cell;

	foreach (cell, reader->pattern_properties)
	{
		const PatternProperty *entry = lfirst(cell);
		Writer child = writer_get_unnamed_property(c, writer, entry->pattern);

		if (!compat_covers_child(c, WILDCARD_SEGMENT, &child, entry->schema))
			return false;
	}

	*closed = true;
	foreach (constraint, writer->constraints)
		foreach (cell, ((const SchemaNode *) lfirst(constraint))->pattern_properties)
			if (!covers_pattern_properties(c, writer, reader,
										   ((const PatternProperty *) lfirst(cell))->pattern, closed))
				return false;
	return covers_pattern_properties(c, writer, reader, NULL, closed);
}

/* If closed is true, "names" lists every property that the writer can have. */
static bool
covers_property_names(Comparison *c, const Writer *writer, const SchemaNode *reader, const List *names,
					  bool closed)
{
	List *constraints = NIL;
	Writer name_writer;
	ListCell *cell;

	foreach (cell, names)
	{
		const Bytes *name = lfirst(cell);

		closed = closed && (compat_accepts(c, reader->property_names, json_view_of_string(*name)) ||
							writer_get_property(c, writer, *name).kinds == 0);
	}
	foreach (cell, writer->constraints)
	{
		const SchemaNode *constraint = lfirst(cell);

		if (constraint->property_names)
			constraints = lappend(constraints, constraint->property_names);
	}
	name_writer = writer_create(c, constraints, NIL);
	name_writer.kinds &= KIND_STRING;
	return closed || compat_covers(c, &name_writer, reader->property_names) ||
		   compat_record_failure(c, "propertyNames: is stricter");
}

bool
compat_covers_object(Comparison *c, const Writer *writer, const SchemaNode *reader)
{
	List *names =
		collect_property_names(c, lappend(list_copy(writer->related), unconstify(SchemaNode *, reader)));
	CountRange count = writer_get_count_range(writer, offsetof(SchemaNode, property_count));
	int required = 0;
	int possible_count = 0;
	bool closed;
	ListCell *cell;

	foreach (cell, names)
	{
		Bytes name = *(const Bytes *) lfirst(cell);
		const Property *property = schema_node_find_property(reader, name);

		if (writer_requires(writer, name))
			required++;
		else if (property && property->required)
			return compat_record_failure(c, "required: the property \"%.*s\" may be missing",
										 pg_mbcliplen(name.data, name.len, MAX_SHOWN_NAME_BYTES), name.data);
		if (!covers_named_property(c, writer, reader, name, &possible_count))
			return false;
	}
	if (!covers_unnamed_properties(c, writer, reader, &closed))
		return false;

	count = (CountRange){Max(count.min, required), closed ? Min(count.max, possible_count) : count.max};
	return compat_covers_count(c, count, reader->property_count, "Properties") &&
		   (reader->property_names == NULL || covers_property_names(c, writer, reader, names, closed));
}

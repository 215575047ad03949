/*
 * json_validate_containers.c
 *		JSON Schema's keywords for arrays and objects.
 */
#include "postgres.h"
#include "compat.h"

#include "port/pg_bitutils.h"

#include "contract/json_schema/json_validate.h"

/* Comparing for a sort reads at most the whole array at each of its levels. */
#define SORTED_BYTES_PER_STEP 16

static bool
validate_unique(Validation *state, JsonView array)
{
	int count = json_view_get_count(array);
	JsonView *items;
	bool unique = true;

	state->steps -= (int64) (count + array.len / SORTED_BYTES_PER_STEP) * pg_ceil_log2_32(count);
	if (state->steps < 0)
		return false;
	items = json_view_sort_items(array);
	for (int i = 1; unique && i < count; i++)
		unique = json_view_compare(items[i - 1], items[i]) != 0;
	pfree(items);
	return unique || VIOLATION(state, "uniqueItems: must not have equal items");
}

static bool
validate_contains(Validation *state, const SchemaNode *node, JsonView array, bool *evaluated)
{
	JsonbCursor items = json_view_open_cursor(array);
	bool needs_all = evaluated || node->contains_count.max < PG_INT32_MAX;
	int matches = 0;

	for (int i = 0; i < json_view_get_count(array) && (needs_all || matches < node->contains_count.min); i++)
	{
		if (!validate_without_violations(state, node->contains, json_view_next(&items), NULL))
			continue;
		matches++;
		if (evaluated)
			evaluated[i] = true;
	}
	if (matches == 0 && node->contains_count.min == 1)
		return VIOLATION(state, "contains: must have a matching item");
	return validate_count(state, node->contains_count, matches, "Contains", "matching items");
}

bool
validate_array(Validation *state, const SchemaNode *node, JsonView array, bool *evaluated)
{
	int count = json_view_get_count(array);
	int nprefix = list_length(node->prefix_items);
	int covered = node->items ? count : Min(count, nprefix);
	JsonbCursor items = json_view_open_cursor(array);
	bool valid = true;

	REQUIRE(state, validate_count(state, node->item_count, count, "Items", "items"));
	for (int i = 0; i < covered; i++)
	{
		state->steps--;
		REQUIRE(state, validate_child(state, i < nprefix ? list_nth(node->prefix_items, i) : node->items,
									  json_view_next(&items), NULL_BYTES, i));
	}
	if (evaluated)
		memset(evaluated, true, covered * sizeof(bool));
	if (node->contains)
		REQUIRE(state, validate_contains(state, node, array, evaluated));
	if (node->unique_items)
		REQUIRE(state, validate_unique(state, array));
	return valid;
}

static bool
report_missing_properties(Validation *state, const SchemaNode *node, JsonView object)
{
	for (int i = 0; i < node->nproperties && state->violation_capacity > 0 && state->steps >= 0; i++)
	{
		Bytes name = node->properties[i].name;

		if (!node->properties[i].required || json_view_find(object, name, NULL))
			continue;
		if (node->source.kind == KIND_ARRAY)
			validate_record_violation(state, "%s: must have the property \"%.*s\", since it has \"%.*s\"",
									  node->keyword, name.len, name.data, node->key.len, node->key.data);
		else
			validate_record_violation(state, "required: must have the property \"%.*s\"", name.len,
									  name.data);
	}
	return false;
}

/* Apply patternProperties and propertyNames.  Sets *matched if a pattern matches key. */
static pg_noinline bool
validate_by_name(Validation *state, const SchemaNode *node, Bytes key, JsonView value, bool *matched)
{
	bool valid = true;
	ListCell *cell;

	foreach (cell, node->pattern_properties)
	{
		const PatternProperty *entry = lfirst(cell);

		if (!pattern_matches(entry->pattern, key, &state->steps))
			continue;
		*matched = true;
		REQUIRE(state, validate_child(state, entry->schema, value, key, 0));
	}
	if (node->property_names)
		REQUIRE(state,
				validate_without_violations(state, node->property_names, json_view_of_string(key), NULL) ||
					VIOLATION(state, "propertyNames: has a property whose name is not allowed"));
	return valid && state->steps >= 0;
}

/*
 * The payload's keys and the schema's are in the same order, so the entry after the last match is tried
 * first.
 */
static inline const Property *
find_next_property(Validation *state, const SchemaNode *node, Bytes key, int *next_index)
{
	const Property *property;

	if (*next_index == node->nproperties)
		return NULL;
	property = &node->properties[*next_index];
	if (json_key_compare(key, property->name) != 0)
	{
		state->steps -= 2;
		property = schema_node_find_property(node, key);
	}
	if (property)
		*next_index = (int) (property - node->properties) + 1;
	return property;
}

bool
validate_object(Validation *state, const SchemaNode *node, JsonView object, bool *evaluated)
{
	int count = json_view_get_count(object);
	bool by_name = node->pattern_properties || node->property_names;
	JsonbCursor keys = json_view_open_cursor(object);
	JsonbCursor values = json_view_open_value_cursor(object);
	int next_index = 0;
	int required = 0;
	bool valid = true;

	REQUIRE(state, validate_count(state, node->property_count, count, "Properties", "properties"));
	state->steps -= count + values.offset / 64;
	for (int i = 0; i < count; i++)
	{
		Bytes key = json_view_next_key(&keys);
		JsonView value = json_view_next(&values);
		const Property *property = find_next_property(state, node, key, &next_index);
		const SchemaNode *schema = property ? property->schema : NULL;
		bool matched = false;

		required += property && property->required;
		if (by_name)
			REQUIRE(state, validate_by_name(state, node, key, value, &matched));
		if (schema == NULL && !matched)
			schema = node->additional_properties;
		if (schema)
			REQUIRE(state, validate_child(state, schema, value, key, 0));
		if (evaluated && (schema || matched))
			evaluated[i] = true;
	}
	REQUIRE(state, required == node->nrequired || report_missing_properties(state, node, object));
	return valid;
}

bool
validate_unevaluated(Validation *state, const SchemaNode *node, JsonView value, const bool *evaluated)
{
	bool is_object = value.kind == KIND_OBJECT;
	JsonbCursor keys = json_view_open_cursor(value);
	JsonbCursor children = is_object ? json_view_open_value_cursor(value) : keys;
	bool valid = true;

	state->steps -= json_view_get_count(value);
	for (int i = 0; i < json_view_get_count(value); i++)
	{
		Bytes key = is_object ? json_view_next_key(&keys) : NULL_BYTES;
		JsonView child = json_view_next(&children);

		if (!evaluated[i])
			REQUIRE(state, validate_child(state, node, child, key, i));
	}
	return valid;
}

/*
 * json_keywords.c
 *		The keywords of JSON Schema, and their compilation into a SchemaNode.
 *
 * An unknown keyword is an annotation, as the specification says, unless it is clearly intended for
 * validation: a keyword of another dialect, or a known one in the wrong letter case.
 */
#include "postgres.h"
#include "compat.h"

#include "miscadmin.h"
#include "utils/fmgrprotos.h"

#include "contract/json_schema/json_compile.h"

#define ALL_DIALECTS (DRAFT_7 | DRAFT_2020)
#define NO_DIALECT 0
#define FIELD(name) offsetof(SchemaNode, name)

typedef struct Keyword Keyword;
typedef void (*KeywordCompiler)(const KeywordContext *context, const Keyword *keyword);

struct Keyword
{
	const char *name;
	int dialects;
	KeywordCompiler compile;
	int checks; /* what it adds to SchemaNode.checks */
	size_t field;
};

static void
require_value(const KeywordContext *context, bool is_valid, const char *expected)
{
	if (!is_valid)
		compile_report_error(context, ERRCODE_INVALID_PARAMETER_VALUE,
							 psprintf("The value must be %s.", expected), NULL);
}

static void *
get_node_field(const KeywordContext *context, const Keyword *keyword)
{
	return (char *) context->node + keyword->field;
}

static void
add_value_clause(const KeywordContext *context)
{
	Clause *clause = palloc(sizeof(Clause));

	/* The list of names in a dependency has no keyword of its own. */
	*clause = (Clause){.keyword = context->keyword ? context->keyword : "required", .value = context->value};
	context->node->clauses = lappend(context->node->clauses, clause);
}

static SchemaNode *
add_subschema(const KeywordContext *context, const Keyword *keyword, Bytes key, JsonView source)
{
	SchemaNode *schema = compile_subschema(context, key, source);

	compile_add_clause(context, key, schema, keyword->checks == CHECKS_IN_PLACE);
	return schema;
}

static int
parse_type_name(const KeywordContext *context, JsonView name)
{
	int kinds = name.kind == KIND_STRING ? json_kinds_parse(json_view_get_string(name)) : 0;

	if (kinds == 0)
		compile_report_error(
			context, ERRCODE_INVALID_PARAMETER_VALUE,
			"A type must be \"object\", \"array\", \"string\", \"number\", \"integer\", \"boolean\" or \"null\".",
			"If this is an Avro schema, register it with format => 'avro'.");
	return kinds;
}

static void
compile_type(const KeywordContext *context, const Keyword *keyword)
{
	add_value_clause(context);
	if (context->value.kind != KIND_ARRAY)
	{
		context->node->kinds = parse_type_name(context, context->value);
		return;
	}
	require_value(context, json_view_get_count(context->value) > 0, "a type or a list of types");
	context->node->kinds = 0;
	for (int i = 0; i < json_view_get_count(context->value); i++)
		context->node->kinds |= parse_type_name(context, json_view_get_child(context->value, i));
}

static void
compile_values(const KeywordContext *context, const Keyword *keyword)
{
	ValueSet *set = palloc(sizeof(ValueSet));

	if (strcmp(context->keyword, "enum") == 0)
	{
		require_value(context, context->value.kind == KIND_ARRAY, "an array");
		*set = (ValueSet){json_view_sort_items(context->value), json_view_get_count(context->value),
						  context->keyword};
	}
	else
	{
		*set = (ValueSet){palloc(sizeof(JsonView)), 1, context->keyword};
		set->values[0] = context->value;
	}
	context->node->value_sets = lappend(context->node->value_sets, set);
	add_value_clause(context);
}

static JsonNumber
compile_number(const KeywordContext *context)
{
	require_value(context, context->value.kind == KIND_NUMBER, "a number");
	add_value_clause(context);
	return json_number_of(context->value);
}

static int
compare_with_integer(const JsonNumber *number, int64 value)
{
	JsonNumber other = json_number_of_int(value);

	return json_number_compare(number, &other);
}

static void
compile_bound(const KeywordContext *context, const Keyword *keyword)
{
	Bound *bound = palloc(sizeof(Bound));

	*bound = (Bound){compile_number(context), strstr(context->keyword, "inimum") ? 1 : -1,
					 strstr(context->keyword, "exclusive") != NULL, context->keyword};
	context->node->bounds = lappend(context->node->bounds, bound);
}

static void
compile_multiple_of(const KeywordContext *context, const Keyword *keyword)
{
	JsonNumber *divisor = palloc(sizeof(JsonNumber));

	*divisor = compile_number(context);
	require_value(context, compare_with_integer(divisor, 0) > 0, "greater than 0");
	context->node->multiple_of = divisor;
}

static void
compile_count(const KeywordContext *context, const Keyword *keyword)
{
	JsonNumber count = compile_number(context);

	require_value(context, json_number_is_integer(&count) && compare_with_integer(&count, 0) >= 0,
				  "an integer that is not negative");

	/* No jsonb has PG_INT32_MAX characters, items or properties, so larger limits are equivalent to it. */
	*(int *) get_node_field(context, keyword) =
		compare_with_integer(&count, PG_INT32_MAX) >= 0
			? PG_INT32_MAX
			: DatumGetInt32(DirectFunctionCall1(numeric_int4, NumericGetDatum(count.numeric)));
}

static void
compile_pattern(const KeywordContext *context, const Keyword *keyword)
{
	context->node->pattern = compile_regex(context, bytes_of_cstring(compile_string(context)));
	add_value_clause(context);
}

static void
compile_unique_items(const KeywordContext *context, const Keyword *keyword)
{
	require_value(context, context->value.kind == KIND_BOOLEAN, "true or false");
	context->node->unique_items = context->value.len != 0;
	add_value_clause(context);
}

static void
compile_schema(const KeywordContext *context, const Keyword *keyword)
{
	*(SchemaNode **) get_node_field(context, keyword) =
		add_subschema(context, keyword, NULL_BYTES, context->value);
}

static void
compile_schema_list(const KeywordContext *context, const Keyword *keyword)
{
	List **list = get_node_field(context, keyword);

	require_value(context, context->value.kind == KIND_ARRAY && json_view_get_count(context->value) > 0,
				  "an array of one or more schemas");
	for (int i = 0; i < json_view_get_count(context->value); i++)
		*list = lappend(*list, add_subschema(context, keyword, bytes_of_cstring(psprintf("%d", i)),
											 json_view_get_child(context->value, i)));
}

static void
compile_items(const KeywordContext *context, const Keyword *keyword)
{
	if (context->value.kind != KIND_ARRAY)
		context->node->items = add_subschema(context, keyword, NULL_BYTES, context->value);
	else if (context->compiler->dialect == DRAFT_7)
		compile_schema_list(context, keyword);
	else
		compile_report_error(context, ERRCODE_INVALID_PARAMETER_VALUE,
							 "In the dialect 2020-12 the value must be one schema.",
							 "Use \"prefixItems\", or name draft 7 in \"$schema\".");
}

static void
compile_additional_items(const KeywordContext *context, const Keyword *keyword)
{
	SchemaNode *schema = add_subschema(context, keyword, NULL_BYTES, context->value);
	JsonView items;

	if (json_view_find(context->node->source, bytes_of_cstring("items"), &items) && items.kind == KIND_ARRAY)
		context->node->items = schema;
}

static int
compare_properties(const void *a, const void *b)
{
	return json_key_compare(((const Property *) a)->name, ((const Property *) b)->name);
}

/* Append count uninitialized entries to node->properties, and return the first. */
static Property *
extend_properties(SchemaNode *node, int count)
{
	Size size = sizeof(Property) * (node->nproperties + count);

	node->properties = node->properties ? repalloc(node->properties, size) : palloc(size);
	node->nproperties += count;
	return &node->properties[node->nproperties - count];
}

/* Sort node->properties, and merge the entries that "properties" and "required" added for the same name. */
static void
merge_properties(SchemaNode *node)
{
	int merged_count = 0;

	qsort(node->properties, node->nproperties, sizeof(Property), compare_properties);
	for (int i = 0; i < node->nproperties; i++)
	{
		Property next = node->properties[i];
		Property *entry;

		if (merged_count == 0 || !bytes_equal(node->properties[merged_count - 1].name, next.name))
			node->properties[merged_count++] = (Property){.name = next.name};
		entry = &node->properties[merged_count - 1];
		entry->schema = next.schema ? next.schema : entry->schema;
		entry->required |= next.required;
	}
	node->nproperties = merged_count;
	node->nrequired = 0;
	for (int i = 0; i < merged_count; i++)
		node->nrequired += node->properties[i].required;
}

static void
compile_required(const KeywordContext *context, const Keyword *keyword)
{
	Property *entries;

	require_value(context, context->value.kind == KIND_ARRAY, "an array of property names");
	entries = extend_properties(context->node, json_view_get_count(context->value));
	for (int i = 0; i < json_view_get_count(context->value); i++)
	{
		JsonView name = json_view_get_child(context->value, i);

		require_value(context, name.kind == KIND_STRING, "an array of property names");
		entries[i] = (Property){.name = json_view_get_string(name), .required = true};
	}
	merge_properties(context->node);
	context->node->checks |= KIND_OBJECT;
	add_value_clause(context);
}

static int
get_member_count(const KeywordContext *context)
{
	require_value(context, context->value.kind == KIND_OBJECT, "an object");
	return json_view_get_count(context->value);
}

static Bytes
get_member_name(const KeywordContext *context, int index)
{
	return json_view_get_string(json_view_get_child(context->value, index));
}

static JsonView
get_member_value(const KeywordContext *context, int index)
{
	return json_view_get_child(context->value, json_view_get_count(context->value) + index);
}

static void
compile_properties(const KeywordContext *context, const Keyword *keyword)
{
	Property *entries = extend_properties(context->node, get_member_count(context));

	for (int i = 0; i < get_member_count(context); i++)
		entries[i] = (Property){
			get_member_name(context, i),
			add_subschema(context, keyword, get_member_name(context, i), get_member_value(context, i))};
	merge_properties(context->node);
}

static void
compile_pattern_properties(const KeywordContext *context, const Keyword *keyword)
{
	for (int i = 0; i < get_member_count(context); i++)
	{
		PatternProperty *entry = palloc(sizeof(PatternProperty));

		entry->pattern = compile_regex(context, get_member_name(context, i));
		entry->schema =
			add_subschema(context, keyword, get_member_name(context, i), get_member_value(context, i));
		context->node->pattern_properties = lappend(context->node->pattern_properties, entry);
	}
}

static void
compile_dependencies(const KeywordContext *context, const Keyword *keyword)
{
	for (int i = 0; i < get_member_count(context); i++)
	{
		Dependency *dependency = palloc(sizeof(Dependency));
		JsonView value = get_member_value(context, i);

		dependency->property_name = get_member_name(context, i);
		if (context->compiler->dialect == DRAFT_7 ? value.kind == KIND_ARRAY
												  : strcmp(context->keyword, "dependentRequired") == 0)
		{
			dependency->schema = compile_empty_node(context, dependency->property_name);
			dependency->schema->source = value;
			compile_required(&(KeywordContext){context->compiler, dependency->schema, NULL, value}, keyword);
			compile_add_clause(context, dependency->property_name, dependency->schema, true);
		}
		else
			dependency->schema = add_subschema(context, keyword, dependency->property_name, value);
		context->node->dependencies = lappend(context->node->dependencies, dependency);
	}
}

static void
compile_definitions(const KeywordContext *context, const Keyword *keyword)
{
	for (int i = 0; i < get_member_count(context); i++)
		compile_subschema(context, get_member_name(context, i), get_member_value(context, i));
}

static void
compile_anchor(const KeywordContext *context, const Keyword *keyword)
{
	refs_add_anchor(context);
}

static void
compile_reference(const KeywordContext *context, const Keyword *keyword)
{
	refs_add_reference(context);
}

static const Keyword keywords[] = {
	{"type", ALL_DIALECTS, compile_type},
	{"enum", ALL_DIALECTS, compile_values, CHECKS_VALUES},
	{"const", ALL_DIALECTS, compile_values, CHECKS_VALUES},

	{"minimum", ALL_DIALECTS, compile_bound, KIND_NUMBER},
	{"maximum", ALL_DIALECTS, compile_bound, KIND_NUMBER},
	{"exclusiveMinimum", ALL_DIALECTS, compile_bound, KIND_NUMBER},
	{"exclusiveMaximum", ALL_DIALECTS, compile_bound, KIND_NUMBER},
	{"multipleOf", ALL_DIALECTS, compile_multiple_of, KIND_NUMBER},

	{"minLength", ALL_DIALECTS, compile_count, KIND_STRING, FIELD(length.min)},
	{"maxLength", ALL_DIALECTS, compile_count, KIND_STRING, FIELD(length.max)},
	{"pattern", ALL_DIALECTS, compile_pattern, KIND_STRING},

	{"items", ALL_DIALECTS, compile_items, KIND_ARRAY, FIELD(prefix_items)},
	{"prefixItems", DRAFT_2020, compile_schema_list, KIND_ARRAY, FIELD(prefix_items)},
	{"additionalItems", DRAFT_7, compile_additional_items, KIND_ARRAY},
	{"unevaluatedItems", DRAFT_2020, compile_schema, KIND_ARRAY, FIELD(unevaluated_items)},
	{"minItems", ALL_DIALECTS, compile_count, KIND_ARRAY, FIELD(item_count.min)},
	{"maxItems", ALL_DIALECTS, compile_count, KIND_ARRAY, FIELD(item_count.max)},
	{"uniqueItems", ALL_DIALECTS, compile_unique_items, KIND_ARRAY},
	{"contains", ALL_DIALECTS, compile_schema, KIND_ARRAY, FIELD(contains)},
	{"minContains", DRAFT_2020, compile_count, KIND_ARRAY, FIELD(contains_count.min)},
	{"maxContains", DRAFT_2020, compile_count, KIND_ARRAY, FIELD(contains_count.max)},

	{"properties", ALL_DIALECTS, compile_properties, KIND_OBJECT},
	{"required", ALL_DIALECTS, compile_required, KIND_OBJECT},
	{"patternProperties", ALL_DIALECTS, compile_pattern_properties, KIND_OBJECT},
	{"additionalProperties", ALL_DIALECTS, compile_schema, KIND_OBJECT, FIELD(additional_properties)},
	{"unevaluatedProperties", DRAFT_2020, compile_schema, KIND_OBJECT, FIELD(unevaluated_properties)},
	{"propertyNames", ALL_DIALECTS, compile_schema, KIND_OBJECT, FIELD(property_names)},
	{"minProperties", ALL_DIALECTS, compile_count, KIND_OBJECT, FIELD(property_count.min)},
	{"maxProperties", ALL_DIALECTS, compile_count, KIND_OBJECT, FIELD(property_count.max)},

	{"dependencies", DRAFT_7, compile_dependencies, CHECKS_IN_PLACE},
	{"dependentRequired", DRAFT_2020, compile_dependencies, CHECKS_IN_PLACE},
	{"dependentSchemas", DRAFT_2020, compile_dependencies, CHECKS_IN_PLACE},
	{"allOf", ALL_DIALECTS, compile_schema_list, CHECKS_IN_PLACE, FIELD(all_of)},
	{"anyOf", ALL_DIALECTS, compile_schema_list, CHECKS_IN_PLACE, FIELD(any_of)},
	{"oneOf", ALL_DIALECTS, compile_schema_list, CHECKS_IN_PLACE, FIELD(one_of)},
	{"not", ALL_DIALECTS, compile_schema, CHECKS_IN_PLACE, FIELD(negated)},
	{"if", ALL_DIALECTS, compile_schema, CHECKS_IN_PLACE, FIELD(condition)},
	{"then", ALL_DIALECTS, compile_schema, CHECKS_IN_PLACE, FIELD(then_schema)},
	{"else", ALL_DIALECTS, compile_schema, CHECKS_IN_PLACE, FIELD(else_schema)},

	{"$ref", ALL_DIALECTS, compile_reference},
	{"$dynamicRef", DRAFT_2020, compile_reference},
	{"$anchor", DRAFT_2020, compile_anchor},
	{"$dynamicAnchor", DRAFT_2020, compile_anchor},
	{"$defs", ALL_DIALECTS, compile_definitions},
	{"definitions", ALL_DIALECTS, compile_definitions},

	{"$recursiveRef", NO_DIALECT},
	{"$recursiveAnchor", NO_DIALECT},
	{"divisibleBy", NO_DIALECT},
	{"disallow", NO_DIALECT},
	{"extends", NO_DIALECT},
};

static const Keyword *
find_keyword(Bytes name)
{
	for (size_t i = 0; i < lengthof(keywords); i++)
		if (strlen(keywords[i].name) == (size_t) name.len &&
			pg_strncasecmp(keywords[i].name, name.data, name.len) == 0)
			return &keywords[i];
	return NULL;
}

static void
check_keyword(const KeywordContext *context, const Keyword *keyword, Bytes written_name)
{
	if (memcmp(keyword->name, written_name.data, written_name.len) != 0)
		compile_report_error(&(KeywordContext){context->compiler, context->node,
											   pnstrdup(written_name.data, written_name.len)},
							 ERRCODE_INVALID_PARAMETER_VALUE,
							 "Keywords are case-sensitive, so this one would check nothing.",
							 psprintf("Write \"%s\".", keyword->name));
	if (!(keyword->dialects & context->compiler->dialect))
		compile_report_error(
			context, ERRCODE_FEATURE_NOT_SUPPORTED,
			psprintf("The keyword is not part of %s, so it would check nothing.",
					 context->compiler->dialect == DRAFT_7 ? "draft 7" : "the dialect 2020-12"),
			keyword->dialects == NO_DIALECT ? "Rewrite the schema for 2020-12 or draft 7."
											: "Remove the keyword, or name its dialect in \"$schema\".");
}

void
compile_keywords(Compiler *compiler, SchemaNode *node)
{
	JsonbCursor keys = json_view_open_cursor(node->source);
	JsonbCursor values = json_view_open_value_cursor(node->source);

	/* In draft 7 a reference overrides its siblings. */
	bool overridden =
		compiler->dialect == DRAFT_7 && json_view_find(node->source, bytes_of_cstring("$ref"), NULL);

	for (int i = 0; i < json_view_get_count(node->source); i++)
	{
		Bytes name = json_view_next_key(&keys);
		const Keyword *keyword = find_keyword(name);
		KeywordContext context = {compiler, node, keyword ? keyword->name : NULL, json_view_next(&values)};

		CHECK_FOR_INTERRUPTS();
		if (keyword == NULL ||
			(overridden && keyword->compile != compile_reference && keyword->compile != compile_definitions))
		{
			compile_record_ignored_keyword(compiler, node, name);
			continue;
		}
		check_keyword(&context, keyword, name);
		keyword->compile(&context, keyword);
		node->checks |= keyword->checks;
	}
}

/*
 * json_validate.c
 *		Applying a compiled JSON Schema to a value: scalars, and subschemas that apply in place.
 */
#include "postgres.h"
#include "compat.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "contract/json_schema/json_validate.h"

/* The budget grows with the payload's size, so that only disproportionate work is rejected. */
#define BASE_STEPS 5000000
#define STEPS_PER_BYTE 100
#define BYTES_PER_STEP 16

/* For each alternative, to find the closest. */
#define COMPARED_VIOLATIONS 8

static void
append_path(StringInfo out, const PathStep *step)
{
	if (step == NULL)
		return;
	check_stack_depth();
	append_path(out, step->parent);
	if (step->key.data)
		json_pointer_append(out, step->key);
	else
		appendStringInfo(out, "/%d", step->index);
}

static Violation *
make_violation(const Validation *state, char *rule)
{
	Violation *violation = palloc(sizeof(Violation));
	StringInfoData path;

	initStringInfo(&path);
	append_path(&path, state->path);
	*violation = (Violation){.path = path.data, .rule = rule};
	return violation;
}

void
validate_record_violation(Validation *state, const char *format, ...)
{
	char rule[512];
	va_list arguments;
	int len;

	va_start(arguments, format);
	len = vsnprintf(rule, sizeof(rule), format, arguments);
	va_end(arguments);
	len =
		pg_mbcliplen(rule, Min(len, (int) sizeof(rule) - 1), (int) sizeof(rule) - MAX_MULTIBYTE_CHAR_LEN - 1);
	state->violations = lappend(state->violations, make_violation(state, pnstrdup(rule, len)));
	state->violation_capacity--;
}

static pg_noinline bool
record_limit_exceeded(Validation *state)
{
	if (state->limit == NULL)
	{
		state->limit =
			make_violation(state, state->depth >= MAX_APPLIED_DEPTH
									  ? psprintf("limit: more than %d subschemas apply one inside another",
												 MAX_APPLIED_DEPTH)
									  : pstrdup("limit: the check needs too much work or memory"));
		state->limit->over_limit = true;
	}
	state->steps = -1;
	state->violation_capacity = 0;
	return false;
}

static const char *
describe_bound(const Bound *bound)
{
	if (bound->direction > 0)
		return bound->exclusive ? "greater than" : "at least";
	return bound->exclusive ? "less than" : "at most";
}

static bool
validate_number(Validation *state, const SchemaNode *node, JsonView value)
{
	JsonNumber number = json_number_of(value);
	bool valid = true;
	ListCell *cell;

	state->steps -= value.len / BYTES_PER_STEP;
	foreach (cell, node->bounds)
	{
		const Bound *bound = lfirst(cell);

		REQUIRE(state, json_number_compare(&number, &bound->value) * bound->direction >=
							   (bound->exclusive ? 1 : 0) ||
						   VIOLATION(state, "%s: must be %s %s", bound->keyword, describe_bound(bound),
									 json_number_to_text(&bound->value)));
	}
	if (node->multiple_of)
		REQUIRE(state, json_number_is_multiple(&number, node->multiple_of, &state->steps) ||
						   VIOLATION(state, "multipleOf: must be a multiple of %s",
									 json_number_to_text(node->multiple_of)));
	return valid;
}

static int
count_characters(Bytes string)
{
	int count = 0;

	if (GetDatabaseEncoding() != PG_UTF8 && GetDatabaseEncoding() != PG_SQL_ASCII)
		return pg_mbstrlen_with_len(string.data, string.len);
	for (int i = 0; i < string.len; i++)
		count += (string.data[i] & 0xC0) != 0x80;
	return count;
}

static bool
validate_string(Validation *state, const SchemaNode *node, Bytes string)
{
	bool valid = true;

	/* The length in bytes usually proves both limits, without counting characters. */
	if (string.len > node->length.max ||
		(string.len + MAX_MULTIBYTE_CHAR_LEN - 1) / MAX_MULTIBYTE_CHAR_LEN < node->length.min)
	{
		state->steps -= string.len / BYTES_PER_STEP;
		REQUIRE(state, validate_count(state, node->length, count_characters(string), "Length", "characters"));
	}
	if (node->pattern)
		REQUIRE(state, pattern_matches(node->pattern, string, &state->steps) ||
						   VIOLATION(state, "pattern: must match %.*s", node->pattern->source.len,
									 node->pattern->source.data));
	return valid;
}

static bool
validate_values(Validation *state, const SchemaNode *node, JsonView value)
{
	bool valid = true;
	ListCell *cell;

	foreach (cell, node->value_sets)
	{
		const ValueSet *set = lfirst(cell);

		state->steps -=
			(int64) (1 + value.len / BYTES_PER_STEP) * (1 + pg_leftmost_one_pos32(set->count + 1));
		REQUIRE(state,
				bsearch(&value, set->values, set->count, sizeof(JsonView), json_view_compare_indirect) ||
					VIOLATION(state, "%s: must be %s", set->keyword,
							  set->count == 1 ? "the one allowed value" : "one of the allowed values"));
	}
	return valid;
}

static bool
validate_type(Validation *state, const SchemaNode *node, JsonView value)
{
	if (value.kind == KIND_NUMBER && (node->kinds & KIND_INTEGER))
	{
		JsonNumber number = json_number_of(value);

		if (json_number_is_integer(&number))
			return true;
	}
	if (node->kinds == 0)
		return VIOLATION(state, "%s: is not allowed", node->keyword ? node->keyword : "false");
	return VIOLATION(state, "type: must be %s, not %s", json_kinds_describe(node->kinds),
					 json_kinds_describe(value.kind));
}

static bool *
allocate_evaluated_flags(Validation *state, JsonView value)
{
	state->steps -= 1 + json_view_get_count(value) / BYTES_PER_STEP;
	return palloc0(json_view_get_count(value) * sizeof(bool));
}

bool
validate_without_violations(Validation *state, const SchemaNode *node, JsonView value, bool *evaluated)
{
	int violation_capacity = state->violation_capacity;
	bool *local_evaluated = evaluated && state->steps >= 0 ? allocate_evaluated_flags(state, value) : NULL;
	bool valid;

	state->violation_capacity = 0;
	valid = validate_node(state, node, value, local_evaluated);
	state->violation_capacity = state->steps < 0 ? 0 : violation_capacity;
	if (local_evaluated)
	{
		for (int i = 0; valid && i < json_view_get_count(value); i++)
			evaluated[i] |= local_evaluated[i];
		pfree(local_evaluated);
	}
	return valid;
}

/* Count the schemas that accept value, stopping at max_matches. */
static int
count_matches(Validation *state, const List *schemas, JsonView value, bool *evaluated, int max_matches)
{
	int matches = 0;

	for (int i = 0; i < list_length(schemas) && matches < max_matches; i++)
		matches += validate_without_violations(state, list_nth(schemas, i), value, evaluated);
	return matches;
}

/* The first violations of one alternative, which are not recorded in *state. */
static List *
list_branch_violations(Validation *state, const SchemaNode *branch, JsonView value)
{
	Validation trial = *state;

	trial.violations = NIL;
	trial.violation_capacity = COMPARED_VIOLATIONS;
	validate_node(&trial, branch, value, NULL);
	state->steps = trial.steps;
	state->limit = trial.limit;
	return trial.violations;
}

/* A wrong constant mostly marks an alternative that is meant for another kind of object. */
static int
measure_distance(const List *violations)
{
	int distance = 0;

	for (int i = 0; i < list_length(violations); i++)
	{
		const char *rule = ((const Violation *) list_nth(violations, i))->rule;
		bool is_constant =
			strncmp(rule, "const:", strlen("const:")) == 0 || strncmp(rule, "enum:", strlen("enum:")) == 0;

		distance += is_constant ? COMPARED_VIOLATIONS : 1;
	}
	return distance;
}

/* Record the first violation of the alternative that the value is closest to. */
static bool
explain_closest_branch(Validation *state, const char *keyword, const List *branches, JsonView value)
{
	List *closest = NIL;
	int closest_index = 0;

	for (int i = 0; state->violation_capacity > 0 && state->steps >= 0 && i < list_length(branches); i++)
	{
		const SchemaNode *branch = list_nth(branches, i);
		List *violations = branch->kinds & value.kind ? list_branch_violations(state, branch, value) : NIL;

		if (violations != NIL && (closest == NIL || measure_distance(violations) < measure_distance(closest)))
		{
			closest = violations;
			closest_index = i;
		}
	}
	if (closest == NIL)
		return VIOLATION(state, "%s: must match one of the %d alternatives", keyword, list_length(branches));

	validate_record_violation(state, "%s (in alternative %d, the closest of the %d in %s)",
							  ((Violation *) linitial(closest))->rule, closest_index + 1,
							  list_length(branches), keyword);
	((Violation *) llast(state->violations))->path = ((Violation *) linitial(closest))->path;
	return false;
}

/*
 * Record the violations after no branch matched.  If only one branch allows the value's type, as with "an
 * address or null", its violations are more informative than a generic one.
 */
static bool
explain_no_match(Validation *state, const char *keyword, const List *branches, JsonView value)
{
	const SchemaNode *candidate = NULL;
	int candidates = 0;

	for (int i = 0; state->violation_capacity > 0 && i < list_length(branches); i++)
	{
		const SchemaNode *branch = list_nth(branches, i);

		if (branch->kinds & value.kind)
		{
			candidate = branch;
			candidates++;
		}
	}
	if (candidates == 1)
		return validate_node(state, candidate, value, NULL);
	return explain_closest_branch(state, keyword, branches, value);
}

/* The target is the anchor of the same name in the outermost resource of the dynamic scope. */
static const SchemaNode *
resolve_dynamic_target(Validation *state, const SchemaNode *target)
{
	for (const DynamicScope *scope = state->scope; scope; scope = scope->parent)
	{
		ListCell *cell;

		state->steps -= 1 + list_length(scope->resource->dynamic_anchors);
		foreach (cell, scope->resource->dynamic_anchors)
		{
			const SchemaNode *anchored = lfirst(cell);

			if (anchored->dynamic_anchor == target->dynamic_anchor)
				target = anchored;
		}
	}
	return target;
}

static bool
validate_alternatives(Validation *state, const SchemaNode *node, JsonView value, bool *evaluated)
{
	bool valid = true;

	if (node->any_of)
		REQUIRE(state,
				count_matches(state, node->any_of, value, evaluated, evaluated ? PG_INT32_MAX : 1) > 0 ||
					explain_no_match(state, "anyOf", node->any_of, value));
	if (node->one_of)
	{
		int matches = count_matches(state, node->one_of, value, evaluated, 2);

		REQUIRE(state, matches > 0 || explain_no_match(state, "oneOf", node->one_of, value));
		REQUIRE(state, matches < 2 || VIOLATION(state, "oneOf: must match only one of the alternatives"));
	}
	if (node->negated)
		REQUIRE(state, !validate_without_violations(state, node->negated, value, NULL) ||
						   VIOLATION(state, "not: must not match the subschema"));
	if (node->condition)
	{
		const SchemaNode *branch = validate_without_violations(state, node->condition, value, evaluated)
									   ? node->then_schema
									   : node->else_schema;

		REQUIRE(state, branch == NULL || validate_node(state, branch, value, evaluated));
	}
	return valid;
}

static bool
validate_in_place(Validation *state, const SchemaNode *node, JsonView value, bool *evaluated)
{
	bool valid = true;
	ListCell *cell;

	foreach (cell, node->all_of)
		REQUIRE(state, validate_node(state, lfirst(cell), value, evaluated));
	if (node->dynamic_ref)
		REQUIRE(state,
				validate_node(state, resolve_dynamic_target(state, node->dynamic_ref), value, evaluated));
	foreach (cell, value.kind == KIND_OBJECT ? node->dependencies : NIL)
	{
		const Dependency *dependency = lfirst(cell);

		state->steps -= 4 + dependency->property_name.len / BYTES_PER_STEP;
		if (json_view_find(value, dependency->property_name, NULL))
			REQUIRE(state, validate_node(state, dependency->schema, value, evaluated));
	}
	REQUIRE(state, validate_alternatives(state, node, value, evaluated));
	return valid;
}

static bool
validate_subschemas(Validation *state, const SchemaNode *node, JsonView value, bool *evaluated)
{
	bool valid = true;

	if (node->checks & value.kind & KIND_OBJECT)
		REQUIRE(state, validate_object(state, node, value, evaluated));
	else if (node->checks & value.kind & KIND_ARRAY)
		REQUIRE(state, validate_array(state, node, value, evaluated));
	if (node->checks & CHECKS_IN_PLACE)
		REQUIRE(state, validate_in_place(state, node, value, evaluated));
	return valid;
}

/* Apply the keywords that have subschemas. */
static pg_noinline bool
validate_applicators(Validation *state, const SchemaNode *node, JsonView value, bool *evaluated)
{
	const SchemaNode *unevaluated_schema = value.kind == KIND_OBJECT  ? node->unevaluated_properties
										   : value.kind == KIND_ARRAY ? node->unevaluated_items
																	  : NULL;
	DynamicScope scope = {state->scope, node->resource};
	bool valid;

	if (state->depth >= MAX_APPLIED_DEPTH)
		return record_limit_exceeded(state);
	check_stack_depth();
	state->depth++;
	if (node->resource->dynamic_anchors && (state->scope == NULL || state->scope->resource != node->resource))
		state->scope = &scope;

	if (unevaluated_schema == NULL)
		valid = validate_subschemas(state, node, value, evaluated);
	else
	{
		bool *local_evaluated = allocate_evaluated_flags(state, value);

		valid = validate_subschemas(state, node, value, local_evaluated) &&
				validate_unevaluated(state, unevaluated_schema, value, local_evaluated);
		pfree(local_evaluated);
		if (evaluated)
			memset(evaluated, true, json_view_get_count(value) * sizeof(bool));
	}

	state->scope = scope.parent;
	state->depth--;
	return valid;
}

static inline bool
validate_keywords(Validation *state, const SchemaNode *node, JsonView value, bool *evaluated)
{
	int checks = node->checks & (value.kind | CHECKS_VALUES | CHECKS_IN_PLACE);
	bool valid = true;

	if ((node->kinds & value.kind) != value.kind && !validate_type(state, node, value))
		return false;
	if (checks & CHECKS_VALUES)
		REQUIRE(state, validate_values(state, node, value));
	if (checks & KIND_STRING)
		REQUIRE(state, validate_string(state, node, json_view_get_string(value)));
	else if (checks & KIND_NUMBER)
		REQUIRE(state, validate_number(state, node, value));
	if (checks & (KIND_ARRAY | KIND_OBJECT | CHECKS_IN_PLACE))
		REQUIRE(state, validate_applicators(state, node, value, evaluated));
	return valid;
}

bool
validate_node(Validation *state, const SchemaNode *node, JsonView value, bool *evaluated)
{
	bool valid;

	CHECK_FOR_INTERRUPTS();
	valid = --state->steps >= 0 && validate_keywords(state, node, value, evaluated);
	return likely(state->steps >= 0) ? valid : record_limit_exceeded(state);
}

bool
schema_node_accepts(const SchemaNode *node, JsonView value, int64 *steps)
{
	Validation state = {.steps = *steps};
	bool valid = validate_node(&state, node, value, NULL);

	*steps = state.steps;
	return valid;
}

static int64
get_step_budget(const Jsonb *payload)
{
	return BASE_STEPS + (int64) VARSIZE(payload) * STEPS_PER_BYTE;
}

bool
json_schema_accepts(const JsonSchema *schema, const Jsonb *payload)
{
	Validation state = {.steps = get_step_budget(payload)};

	return validate_node(&state, schema->root, json_view_of(payload), NULL);
}

List *
json_schema_violations(const JsonSchema *schema, const Jsonb *payload, int limit)
{
	Validation check_pass = {.steps = get_step_budget(payload)};
	Validation explain_pass = {.steps = get_step_budget(payload), .violation_capacity = limit};

	/* Collecting violations takes more steps than validating, and must not change the result. */
	if (validate_node(&check_pass, schema->root, json_view_of(payload), NULL))
		return NIL;
	if (check_pass.limit)
		return list_make1(check_pass.limit);
	validate_node(&explain_pass, schema->root, json_view_of(payload), NULL);
	return explain_pass.violations ? explain_pass.violations : list_make1(explain_pass.limit);
}

/*
 * json_validate.h
 *		Internal declarations of the JSON Schema validator.
 *
 * Every check subtracts its cost from a budget of steps.  Once that is negative, each further check fails
 * immediately and the top-level caller ignores the result, so "not" cannot turn an exceeded limit into
 * success.
 *
 * "evaluated" has a flag for each item or property of the value, for unevaluatedItems and
 * unevaluatedProperties.  It is NULL unless a schema being applied to this same value has one of them.
 */
#ifndef OUTBOX_CONTRACT_JSON_SCHEMA_JSON_VALIDATE_H
#define OUTBOX_CONTRACT_JSON_SCHEMA_JSON_VALIDATE_H

#include "contract/json_schema/json_node.h"

/* The path from the payload's root to the current value, as a list that starts with the last step. */
typedef struct PathStep
{
	const struct PathStep *parent;
	Bytes key; /* NULL for an item */
	int index;
} PathStep;

/* The resources entered so far, last first. */
typedef struct DynamicScope
{
	const struct DynamicScope *parent;
	const Resource *resource;
} DynamicScope;

typedef struct Validation
{
	int64 steps;
	int depth;
	int violation_capacity; /* violations still to be recorded; if 0, the first failure ends validation */
	List *violations;
	const PathStep *path;
	const DynamicScope *scope;
	Violation *limit; /* set at the path where a limit was exceeded */
} Validation;

/* Record a violation at the current path. */
extern void validate_record_violation(Validation *state, const char *format, ...) pg_attribute_printf(2, 3);

/* Record a violation and yield false.  The arguments are evaluated only if there is capacity for it. */
#define VIOLATION(state, ...)                                                                                \
	((state)->violation_capacity > 0 && (state)->steps >= 0                                                  \
		 ? (validate_record_violation(state, __VA_ARGS__), false)                                            \
		 : false)

/* If check fails, clear the variable "valid", or return false if no more violations are to be recorded. */
#define REQUIRE(state, check)                                                                                \
	do                                                                                                       \
	{                                                                                                        \
		if (unlikely(!(check)))                                                                              \
		{                                                                                                    \
			if ((state)->violation_capacity == 0 || (state)->steps < 0)                                      \
				return false;                                                                                \
			valid = false;                                                                                   \
		}                                                                                                    \
	} while (0)

/* Apply a schema to a value. */
extern bool validate_node(Validation *state, const SchemaNode *node, JsonView value, bool *evaluated);

/* Like validate_node(), for a subschema that may fail: a failure records no violation and sets no flag. */
extern bool validate_without_violations(Validation *state, const SchemaNode *node, JsonView value,
										bool *evaluated);

/* Apply a schema to an item or a property.  Most such schemas only name a type. */
static inline bool
validate_child(Validation *state, const SchemaNode *node, JsonView value, Bytes key, int index)
{
	PathStep step;
	bool valid;

	if ((node->kinds & value.kind) == value.kind &&
		!(node->checks & (value.kind | CHECKS_VALUES | CHECKS_IN_PLACE)))
		return true;
	step = (PathStep){state->path, key, index};
	state->path = &step;
	valid = validate_node(state, node, value, NULL);
	state->path = step.parent;
	return valid;
}

/* Check a count against the keywords "min" and "max" + suffix. */
static inline bool
validate_count(Validation *state, CountRange range, int count, const char *suffix, const char *unit_name)
{
	if (count < range.min)
		return VIOLATION(state, "min%s: the number of %s must be at least %d", suffix, unit_name, range.min);
	if (count > range.max)
		return VIOLATION(state, "max%s: the number of %s must be at most %d", suffix, unit_name, range.max);
	return true;
}

/* The keywords for one type of value. */
extern bool validate_array(Validation *state, const SchemaNode *node, JsonView array, bool *evaluated);
extern bool validate_object(Validation *state, const SchemaNode *node, JsonView object, bool *evaluated);

/* Apply a schema to the items or properties that are not flagged. */
extern bool validate_unevaluated(Validation *state, const SchemaNode *node, JsonView value,
								 const bool *evaluated);

#endif

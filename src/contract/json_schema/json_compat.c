/*
 * json_compat.c
 *		Proving that one JSON Schema accepts all that another does: types, scalars and combinations.
 */
#include "postgres.h"
#include "compat.h"

#include "miscadmin.h"

#include "contract/json_schema/json_compat.h"

#define MAX_STEPS 10000000
#define MAX_PROOF_DEPTH 500
#define FAILURE_STEPS 20

typedef struct Proof
{
	Writer writer;
	const SchemaNode *reader;
} Proof;

static void
report_too_complex(void)
{
	ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("schemas are too complex to compare"),
			errhint("Simplify the part that changed, or register the schema with compatibility => 'none'."));
}

void
compat_consume_steps(Comparison *c, int64 steps)
{
	CHECK_FOR_INTERRUPTS();
	c->steps -= steps;
	if (c->steps < 0)
		report_too_complex();
}

bool
compat_record_failure(Comparison *c, const char *format, ...)
{
	char rule[512];
	va_list arguments;

	compat_consume_steps(c, FAILURE_STEPS + c->path.len / 16);
	va_start(arguments, format);
	vsnprintf(rule, sizeof(rule), format, arguments);
	va_end(arguments);
	c->failure = (Violation){.path = pstrdup(c->path.data), .rule = pstrdup(rule)};
	return false;
}

bool
compat_accepts(Comparison *c, const SchemaNode *node, JsonView value)
{
	bool accepts = schema_node_accepts(node, value, &c->steps);

	compat_consume_steps(c, 1);
	return accepts;
}

bool
compat_matches(Comparison *c, const Pattern *pattern, Bytes name)
{
	bool matches = pattern_matches(pattern, name, &c->steps);

	compat_consume_steps(c, 1);
	return matches;
}

bool
compat_covers_count(Comparison *c, CountRange writer, CountRange reader, const char *suffix)
{
	if (writer.min < reader.min)
		return compat_record_failure(c, "min%s: is stricter", suffix);
	return writer.max <= reader.max || compat_record_failure(c, "max%s: is stricter", suffix);
}

static bool
covers_number(Comparison *c, const Writer *writer, const SchemaNode *reader)
{
	ListCell *cell;

	foreach (cell, reader->bounds)
	{
		const Bound *bound = lfirst(cell);

		if (!writer_is_within_bound(writer, bound))
			return compat_record_failure(c, "%s: is stricter", bound->keyword);
	}
	return reader->multiple_of == NULL || writer_is_multiple_of(c, writer, reader->multiple_of) ||
		   compat_record_failure(c, "multipleOf: is stricter");
}

static bool
covers_string(Comparison *c, const Writer *writer, const SchemaNode *reader)
{
	return compat_covers_count(c, writer_get_count_range(writer, offsetof(SchemaNode, length)),
							   reader->length, "Length") &&
		   (reader->pattern == NULL || writer_has_same_keyword(c, writer, reader, "pattern") ||
			compat_record_failure(c, "pattern: is new or different, and patterns cannot be compared"));
}

/* True if a branch accepts all of the writer's values and, with only_one, no other branch accepts any. */
static bool
covers_branch(Comparison *c, const Writer *writer, const List *branches, bool only_one)
{
	const char *keyword = only_one ? "oneOf" : "anyOf";
	List *candidates = NIL;
	ListCell *cell;

	foreach (cell, branches)
		if (!writer_excludes(c, writer, lfirst(cell)))
			candidates = lappend(candidates, lfirst(cell));
	if (list_length(candidates) == 1)
		return compat_covers(c, writer, linitial(candidates));
	if (only_one && candidates != NIL)
		return compat_record_failure(c, "oneOf: more than one alternative may match");
	foreach (cell, candidates)
		if (compat_covers(c, writer, lfirst(cell)))
			return true;
	return compat_record_failure(c, "%s: no alternative is certain to match", keyword);
}

static bool
covers_assuming(Comparison *c, const Writer *writer, List *assumptions, const SchemaNode *reader)
{
	Writer narrowed;

	if (reader == NULL)
		return true;
	narrowed = writer_intersect(c, writer, assumptions);
	return compat_covers(c, &narrowed, reader);
}

static bool
covers_condition(Comparison *c, const Writer *writer, const SchemaNode *reader)
{
	List *if_true = list_make1(reader->condition);
	List *if_false = NIL;
	ListCell *cell;

	foreach (cell, writer->constraints)
	{
		const SchemaNode *constraint = lfirst(cell);

		if (!compat_schemas_equivalent(c, constraint->condition, reader->condition))
			continue;
		if (constraint->then_schema)
			if_true = lappend(if_true, constraint->then_schema);
		if (constraint->else_schema)
			if_false = lappend(if_false, constraint->else_schema);
	}
	return (writer_excludes(c, writer, reader->condition) ||
			covers_assuming(c, writer, if_true, reader->then_schema)) &&
		   (reader->else_schema == NULL || compat_covers(c, writer, reader->condition) ||
			covers_assuming(c, writer, if_false, reader->else_schema));
}

static bool
covers_dependency(Comparison *c, const Writer *writer, const Dependency *dependency)
{
	List *assumptions = NIL;
	ListCell *constraint;
	ListCell *cell;

	if (!writer_declares(c, writer, dependency->property_name))
		return true;
	foreach (constraint, writer->constraints)
	{
		foreach (cell, ((const SchemaNode *) lfirst(constraint))->dependencies)
		{
			const Dependency *writer_dependency = lfirst(cell);

			if (bytes_equal(writer_dependency->property_name, dependency->property_name))
				assumptions = lappend(assumptions, writer_dependency->schema);
		}
	}
	return covers_assuming(c, writer, assumptions, dependency->schema);
}

static bool
covers_in_place(Comparison *c, const Writer *writer, const SchemaNode *reader)
{
	ListCell *cell;

	foreach (cell, reader->all_of)
		if (!compat_covers(c, writer, lfirst(cell)))
			return false;
	foreach (cell, writer->kinds == KIND_OBJECT ? reader->dependencies : NIL)
		if (!covers_dependency(c, writer, lfirst(cell)))
			return false;
	if (reader->any_of && !writer_has_same_keyword(c, writer, reader, "anyOf") &&
		!covers_branch(c, writer, reader->any_of, false))
		return false;
	if (reader->one_of && !writer_has_same_keyword(c, writer, reader, "oneOf") &&
		!covers_branch(c, writer, reader->one_of, true))
		return false;
	if (reader->negated && !writer_has_same_keyword(c, writer, reader, "not") &&
		!writer_excludes(c, writer, reader->negated))
		return compat_record_failure(c, "not: is new or different");
	return reader->condition == NULL || covers_condition(c, writer, reader);
}

static bool
record_type_mismatch(Comparison *c, const SchemaNode *reader, int kind)
{
	if (reader->kinds == 0)
		return compat_record_failure(c, "%s: allows nothing here",
									 reader->keyword ? reader->keyword : "false");
	return compat_record_failure(c, "type: allows %s, not every %s", json_kinds_describe(reader->kinds),
								 json_kinds_describe(kind));
}

static bool
covers_values(Comparison *c, const List *values, const SchemaNode *reader)
{
	ListCell *cell;

	foreach (cell, values)
	{
		const JsonView *value = lfirst(cell);

		if (!(reader->kinds & value->kind))
			return record_type_mismatch(c, reader, value->kind);
		if (!compat_accepts(c, reader, *value))
			return compat_record_failure(c, "enum: a value that the other schema lists is not allowed");
	}
	return true;
}

/* writer->kinds must be a single type. */
static bool
covers_kind(Comparison *c, const Writer *writer, const SchemaNode *reader)
{
	List *values;

	if (writer_enumerate_values(c, writer, &values))
		return covers_values(c, values, reader);
	if (!(reader->kinds & writer->kinds))
		return record_type_mismatch(c, reader, writer->kinds);
	if (reader->value_sets)
		return compat_record_failure(c, "%s: allows only some values",
									 ((const ValueSet *) linitial(reader->value_sets))->keyword);

	if ((writer->kinds & KIND_NUMBER) && !covers_number(c, writer, reader))
		return false;
	if (writer->kinds == KIND_STRING && !covers_string(c, writer, reader))
		return false;
	if ((writer->kinds & reader->checks) == KIND_ARRAY && !compat_covers_array(c, writer, reader))
		return false;
	if ((writer->kinds & reader->checks) == KIND_OBJECT && !compat_covers_object(c, writer, reader))
		return false;
	return covers_in_place(c, writer, reader);
}

/*
 * Splitting the writer's choices into cases multiplies the work, so it is done only if the direct proof
 * fails.
 */
static bool
covers_by_cases(Comparison *c, const Writer *writer, const SchemaNode *reader)
{
	ListCell *cell;

	if (covers_kind(c, writer, reader))
		return true;
	if (writer->choices == NIL)
		return false;
	foreach (cell, ((const Choice *) linitial(writer->choices))->branches)
	{
		Writer chosen = writer_choose_branch(c, writer, lfirst(cell));

		if (!compat_covers(c, &chosen, reader))
			return false;
	}
	return true;
}

bool
compat_covers(Comparison *c, const Writer *writer, const SchemaNode *reader)
{
	bool covers = true;
	ListCell *cell;

	compat_consume_steps(c, 1 + list_length(writer->constraints));
	if (reader->kinds == KIND_ANY && reader->clauses == NIL)
		return true;
	foreach (cell, writer->constraints)
		if (compat_schemas_equivalent(c, lfirst(cell), reader))
			return true;

	check_stack_depth();
	if (++c->depth > MAX_PROOF_DEPTH)
		report_too_complex();
	for (int kind = KIND_OBJECT; covers && kind > 0; kind >>= 1)
	{
		Writer single_kind = *writer;

		single_kind.kinds &= kind;
		covers = single_kind.kinds == 0 || covers_by_cases(c, &single_kind, reader);
	}
	c->depth--;
	return covers;
}

static bool
node_lists_equal(const List *a, const List *b)
{
	return list_length(a) == list_length(b) &&
		   (a == NIL || memcmp(a->elements, b->elements, a->length * sizeof(ListCell)) == 0);
}

/*
 * A proof may assume its own result for a nested value, since payloads are finite.  If it fails, the proofs
 * added since it began may depend on that assumption, and are discarded.
 */
bool
compat_covers_child(Comparison *c, Bytes path_segment, const Writer *writer, const SchemaNode *reader)
{
	int initial_proof_count = list_length(c->proofs);
	int path_len = c->path.len;
	ListCell *cell;
	bool covers;

	if (reader == NULL || writer->kinds == 0)
		return true;
	if (reader->checks & CHECKS_IN_PLACE)
	{
		Proof *proof;

		compat_consume_steps(c, FAILURE_STEPS + initial_proof_count / 16);
		foreach (cell, c->proofs)
		{
			proof = lfirst(cell);
			if (proof->reader == reader && node_lists_equal(proof->writer.constraints, writer->constraints) &&
				node_lists_equal(proof->writer.related, writer->related))
				return true;
		}
		proof = palloc(sizeof(Proof));
		*proof = (Proof){*writer, reader};
		c->proofs = lappend(c->proofs, proof);
	}

	json_pointer_append(&c->path, path_segment);
	covers = compat_covers(c, writer, reader);
	c->path.len = path_len;
	c->path.data[path_len] = '\0';
	if (!covers)
		c->proofs = list_truncate(c->proofs, initial_proof_count);
	return covers;
}

bool
json_schema_can_read(const JsonSchema *reader, const JsonSchema *writer, Violation *violation)
{
	Comparison c = {.steps = MAX_STEPS};
	bool covers;

	initStringInfo(&c.path);
	if (reader->has_dynamic_refs || writer->has_dynamic_refs)
		covers = json_view_compare(reader->root->source, writer->root->source) == 0 ||
				 compat_record_failure(
					 &c, "$dynamicRef: schemas whose references depend on the payload cannot be compared");
	else
	{
		Writer root = writer_create(&c, list_make1(writer->root), NIL);

		covers = compat_covers(&c, &root, reader->root);
	}
	*violation = c.failure;
	return covers;
}

/*
 * json_writer.c
 *		The combined constraints of a set of schemas, on the values that satisfy them all.
 */
#include "postgres.h"
#include "compat.h"

#include "miscadmin.h"
#include "utils/fmgrprotos.h"

#include "contract/json_schema/json_compat.h"

/* Steps also limit memory, which is not freed until the comparison ends. */
#define NODE_STEPS 10

static void
add_related(Comparison *c, Writer *writer, SchemaNode *node)
{
	ListCell *cell;

	check_stack_depth();
	compat_consume_steps(c, NODE_STEPS + list_length(writer->related) / 8);
	if (list_member_ptr(writer->related, node))
		return;
	writer->related = lappend(writer->related, node);
	foreach (cell, (node->checks & CHECKS_IN_PLACE) ? node->clauses : NIL)
	{
		const Clause *clause = lfirst(cell);

		compat_consume_steps(c, 1 + list_length(writer->excluded) / 16);
		if (clause->in_place && !list_member_ptr(writer->excluded, clause->schema))
			add_related(c, writer, clause->schema);
	}
}

static void
add_choice(Writer *writer, List *branches, const List *alternatives)
{
	Choice *choice = palloc(sizeof(Choice));

	*choice = (Choice){branches, alternatives};
	writer->choices = lappend(writer->choices, choice);
}

static void
add_alternatives(Comparison *c, Writer *writer, const List *alternatives)
{
	List *branches = NIL;
	ListCell *cell;

	compat_consume_steps(c, (int64) NODE_STEPS * list_length(alternatives));
	foreach (cell, alternatives)
		branches = lappend(branches, list_make1(lfirst(cell)));
	if (branches)
		add_choice(writer, branches, alternatives);
}

static void
add_constraint(Comparison *c, Writer *writer, SchemaNode *node)
{
	ListCell *cell;

	check_stack_depth();
	compat_consume_steps(c, NODE_STEPS + list_length(writer->constraints) / 8);
	if (list_member_ptr(writer->constraints, node))
		return;
	writer->constraints = lappend(writer->constraints, node);
	writer->kinds &= node->kinds;
	if (node->multiple_of && json_number_is_integer(node->multiple_of))
		writer->kinds &= ~KIND_FRACTION;

	add_alternatives(c, writer, node->any_of);
	add_alternatives(c, writer, node->one_of);
	if (node->condition && node->else_schema)
		add_choice(writer,
				   list_make2(list_make2(node->condition, node->then_schema ? node->then_schema : node),
							  list_make1(node->else_schema)),
				   NIL);
	foreach (cell, node->all_of)
		add_constraint(c, writer, lfirst(cell));
}

Writer
writer_intersect(Comparison *c, const Writer *writer, List *nodes)
{
	Writer result = {writer->kinds,
					 list_copy(writer->constraints),
					 list_copy(writer->choices),
					 list_copy(writer->related),
					 writer->inherited,
					 writer->excluded};
	ListCell *cell;

	compat_consume_steps(c, NODE_STEPS + list_length(writer->related));
	foreach (cell, nodes)
	{
		add_constraint(c, &result, lfirst(cell));
		add_related(c, &result, lfirst(cell));
	}
	return result;
}

Writer
writer_create(Comparison *c, List *constraints, List *related)
{
	Writer writer = writer_intersect(c, &(Writer){.kinds = KIND_ANY, .inherited = related}, constraints);
	ListCell *cell;

	foreach (cell, related)
		add_related(c, &writer, lfirst(cell));
	return writer;
}

Writer
writer_choose_branch(Comparison *c, const Writer *writer, List *branch)
{
	const Choice *choice = linitial(writer->choices);
	Writer chosen = writer_intersect(c, writer, branch);
	List *roots = list_concat_copy(chosen.constraints, chosen.inherited);
	List *excluded = list_copy(writer->excluded);
	ListCell *cell;

	chosen.choices = list_delete_first(chosen.choices);
	foreach (cell, chosen.kinds == KIND_OBJECT ? choice->alternatives : NIL)
		if (writer_excludes(c, &chosen, lfirst(cell)))
			excluded = lappend(excluded, lfirst(cell));

	chosen.excluded = excluded;
	chosen.related = NIL;
	foreach (cell, roots)
		add_related(c, &chosen, lfirst(cell));
	return chosen;
}

static bool
writer_accepts(Comparison *c, const Writer *writer, JsonView value)
{
	int kind = value.kind;
	ListCell *cell;

	if (kind == KIND_NUMBER)
	{
		JsonNumber number = json_number_of(value);

		kind = json_number_is_integer(&number) ? KIND_INTEGER : KIND_FRACTION;
	}
	if (!(writer->kinds & kind))
		return false;
	foreach (cell, writer->constraints)
		if (!compat_accepts(c, lfirst(cell), value))
			return false;
	return true;
}

bool
writer_enumerate_values(Comparison *c, const Writer *writer, List **values)
{
	static JsonView literals[] = {{KIND_NULL}, {KIND_BOOLEAN, false}, {KIND_BOOLEAN, true}};
	static const ValueSet all_literals = {literals, lengthof(literals)};
	const ValueSet *set = (writer->kinds & ~(KIND_NULL | KIND_BOOLEAN)) ? NULL : &all_literals;
	ListCell *cell;

	foreach (cell, writer->constraints)
	{
		const SchemaNode *constraint = lfirst(cell);

		if (constraint->value_sets)
			set = linitial(constraint->value_sets);
	}
	if (set == NULL)
		return false;

	*values = NIL;
	compat_consume_steps(c, set->count);
	for (int i = 0; i < set->count; i++)
		if (writer_accepts(c, writer, set->values[i]))
			*values = lappend(*values, &set->values[i]);
	return true;
}

CountRange
writer_get_count_range(const Writer *writer, size_t field)
{
	CountRange range = {0, PG_INT32_MAX};
	ListCell *cell;

	foreach (cell, writer->constraints)
	{
		const CountRange *constraint_range = (const CountRange *) ((const char *) lfirst(cell) + field);

		range = (CountRange){Max(range.min, constraint_range->min), Min(range.max, constraint_range->max)};
	}
	return range;
}

/* Return the inclusive bound that accepts the same integers as "bound". */
static Bound
round_bound_to_integer(Bound bound)
{
	bool minimum = bound.direction > 0;
	Datum value = NumericGetDatum(bound.value.numeric);

	if (!bound.value.is_short)
		return bound;
	if (!json_number_is_integer(&bound.value))
		value = DirectFunctionCall1(minimum ? numeric_ceil : numeric_floor, value);
	else if (bound.exclusive)
		value = DirectFunctionCall2(numeric_add, value, NumericGetDatum(int64_to_numeric(bound.direction)));
	return (Bound){json_number_of_numeric(DatumGetNumeric(value)), bound.direction, false};
}

static bool
bound_implies(Bound known, const Bound *required)
{
	return known.direction == required->direction &&
		   json_number_compare(&known.value, &required->value) * known.direction >=
			   (required->exclusive && !known.exclusive ? 1 : 0);
}

bool
writer_is_within_bound(const Writer *writer, const Bound *bound)
{
	ListCell *constraint;
	ListCell *cell;

	foreach (constraint, writer->constraints)
	{
		foreach (cell, ((const SchemaNode *) lfirst(constraint))->bounds)
		{
			const Bound *known = lfirst(cell);

			if (bound_implies(*known, bound) ||
				(!(writer->kinds & KIND_FRACTION) && bound_implies(round_bound_to_integer(*known), bound)))
				return true;
		}
	}
	return false;
}

bool
writer_is_multiple_of(Comparison *c, const Writer *writer, const JsonNumber *divisor)
{
	JsonNumber one = json_number_of_int(1);
	bool multiple = !(writer->kinds & KIND_FRACTION) && json_number_is_multiple(&one, divisor, &c->steps);

	for (int i = 0; !multiple && i < list_length(writer->constraints); i++)
	{
		const SchemaNode *constraint = list_nth(writer->constraints, i);

		compat_consume_steps(c, 1);
		multiple =
			constraint->multiple_of && json_number_is_multiple(constraint->multiple_of, divisor, &c->steps);
	}
	compat_consume_steps(c, 1);
	return multiple;
}

/*
 * json_number.h
 *		Exact comparisons of jsonb numbers, without a function manager call for each.
 */
#ifndef OUTBOX_CONTRACT_JSON_SCHEMA_JSON_NUMBER_H
#define OUTBOX_CONTRACT_JSON_SCHEMA_JSON_NUMBER_H

#include "contract/json_view.h"
#include "util/short_numeric.h"

typedef struct JsonNumber
{
	Numeric numeric;
	bool is_short; /* if false, digits is unset and numeric.c is called */
	ShortNumeric digits;
} JsonNumber;

extern bool json_number_is_integer_slow(const JsonNumber *number);
extern int json_number_compare_slow(const JsonNumber *a, const JsonNumber *b);

static inline JsonNumber
json_number_of_numeric(Numeric numeric)
{
	JsonNumber number = {.numeric = numeric};

	number.is_short = short_numeric_read(numeric, &number.digits);
	return number;
}

static inline JsonNumber
json_number_of(JsonView view)
{
	return json_number_of_numeric((Numeric) view.data);
}

static inline bool
json_number_is_integer(const JsonNumber *number)
{
	if (unlikely(!number->is_short))
		return json_number_is_integer_slow(number);
	return number->digits.ngroups == 0 || number->digits.ngroups <= number->digits.weight + 1;
}

static inline int
short_numeric_sign(const ShortNumeric *number)
{
	if (number->ngroups == 0)
		return 0;
	return number->negative ? -1 : 1;
}

static inline int
json_number_compare(const JsonNumber *a, const JsonNumber *b)
{
	const ShortNumeric *x = &a->digits;
	const ShortNumeric *y = &b->digits;
	int sign;

	if (unlikely(!a->is_short || !b->is_short))
		return json_number_compare_slow(a, b);
	sign = short_numeric_sign(x);
	if (sign != short_numeric_sign(y) || sign == 0)
		return sign - short_numeric_sign(y);
	if (x->weight != y->weight)
		return sign * (x->weight - y->weight);
	for (int i = 0; i < x->ngroups && i < y->ngroups; i++)
		if (x->groups[i] != y->groups[i])
			return sign * (x->groups[i] - y->groups[i]);
	return sign * (x->ngroups - y->ngroups);
}

/* An integer, palloc'd. */
extern JsonNumber json_number_of_int(int64 value);

/*
 * True if number is an integer multiple of divisor, which must be positive.  Subtracts its cost from *steps,
 * and returns false if that becomes negative.
 */
extern bool json_number_is_multiple(const JsonNumber *number, const JsonNumber *divisor, int64 *steps);

/* The number as text, for a message about a schema. */
extern char *json_number_to_text(const JsonNumber *number);

#endif

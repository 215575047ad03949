/*
 * json_number.c
 *		Exact divisibility of jsonb numbers, and the slow paths that call numeric.c.
 */
#include "postgres.h"
#include "compat.h"

#include "utils/fmgrprotos.h"

#include "contract/json_schema/json_number.h"

#define GROUPS_IN_INT64 4
#define LONG_DIVISION_STEPS 20

bool
json_number_is_integer_slow(const JsonNumber *number)
{
	return DatumGetInt32(DirectFunctionCall1(numeric_min_scale, NumericGetDatum(number->numeric))) == 0;
}

int
json_number_compare_slow(const JsonNumber *a, const JsonNumber *b)
{
	return DatumGetInt32(
		DirectFunctionCall2(numeric_cmp, NumericGetDatum(a->numeric), NumericGetDatum(b->numeric)));
}

JsonNumber
json_number_of_int(int64 value)
{
	return json_number_of_numeric(int64_to_numeric(value));
}

char *
json_number_to_text(const JsonNumber *number)
{
	return DatumGetCString(DirectFunctionCall1(numeric_out, NumericGetDatum(number->numeric)));
}

/* Return the magnitude in units of 10000 ^ unit, or -1 if that is not an int64. */
static int64
scale_to_unit(const ShortNumeric *number, int unit)
{
	int width = number->weight - unit + 1;
	int64 value = 0;

	if (width > GROUPS_IN_INT64 || width < number->ngroups)
		return -1;
	for (int i = 0; i < width; i++)
		value = value * NUMERIC_GROUP_BASE + short_numeric_group(number, i);
	return value;
}

/* Count the digit groups that long division processes.  1e100000 has many, but is stored in a few bytes. */
static int64
count_digit_groups(const JsonNumber *number)
{
	char *text = json_number_to_text(number);
	int64 groups = (int64) strlen(text) / NUMERIC_GROUP_DIGITS + 1;

	pfree(text);
	return groups;
}

bool
json_number_is_multiple(const JsonNumber *number, const JsonNumber *divisor, int64 *steps)
{
	int64 divisor_groups;
	Numeric remainder;
	Numeric zero;
	bool divides;

	if (number->is_short && divisor->is_short)
	{
		int unit = divisor->digits.weight - divisor->digits.ngroups + 1;
		int64 dividend = scale_to_unit(&number->digits, unit);
		int64 modulus = scale_to_unit(&divisor->digits, unit);

		if (dividend >= 0 && modulus > 0)
			return dividend % modulus == 0;
	}

	divisor_groups = count_digit_groups(divisor);
	*steps -= LONG_DIVISION_STEPS + (count_digit_groups(number) + divisor_groups) * divisor_groups;
	if (*steps < 0)
		return false;
	remainder = DatumGetNumeric(DirectFunctionCall2(numeric_mod, NumericGetDatum(number->numeric),
													NumericGetDatum(divisor->numeric)));
	zero = int64_to_numeric(0);
	divides =
		DatumGetBool(DirectFunctionCall2(numeric_eq, NumericGetDatum(remainder), NumericGetDatum(zero)));
	pfree(remainder);
	pfree(zero);
	return divides;
}

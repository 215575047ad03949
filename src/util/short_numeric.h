/*
 * short_numeric.h
 *		Reading and writing the digits of a short-form numeric in place.
 *
 * Every function that numeric.c exports allocates.  Its on-disk format is private but cannot change, because
 * pg_upgrade preserves it.  Only the short form is handled here, which holds any number of up to 256 digits
 * before the point and 63 after it; callers pass other numbers to numeric.c.
 */
#ifndef OUTBOX_UTIL_SHORT_NUMERIC_H
#define OUTBOX_UTIL_SHORT_NUMERIC_H

#include "util/bytes.h"
#include "utils/numeric.h"

#define NUMERIC_GROUP_DIGITS 4
#define NUMERIC_GROUP_BASE 10000

/* A number of no more characters than this, and no exponent, has the short form. */
#define SHORT_NUMERIC_MAX_TEXT 63

/* The sum of groups[i] * 10000^(weight - i).  Neither the first group nor the last is 0; zero has none. */
typedef struct ShortNumeric
{
	const uint16 *groups;
	int ngroups;
	int weight;
	int scale; /* digits shown after the point */
	bool negative;
} ShortNumeric;

/* Returns false if the number is stored in another form. */
static inline bool
short_numeric_read(Numeric number, ShortNumeric *result)
{
	const uint16 *normalized = (const uint16 *) ((const char *) number + VARHDRSZ);
	int header;

	if (!VARATT_IS_4B_U(number) || (normalized[0] & 0xC000) != 0x8000)
		return false;

	/* After the form's two bits: the sign, six bits of scale, and seven of weight in two's complement. */
	header = normalized[0];
	result->negative = (header & 0x2000) != 0;
	result->scale = (header >> 7) & 0x3F;
	result->weight = (header & 0x3F) - (header & 0x40);
	result->groups = normalized + 1;
	result->ngroups = (int) ((VARSIZE(number) - VARHDRSZ) / sizeof(uint16)) - 1;
	return true;
}

/* Store a number that is written as -?[0-9]+(\.[0-9]+)?, as numeric_in() would.  Returns its size. */
static inline int
short_numeric_write(Bytes text, Numeric result)
{
	uint16 *normalized = (uint16 *) ((char *) result + VARHDRSZ);
	bool negative = text.data[0] == '-';
	const char *digit = text.data + negative;
	const char *end = text.data + text.len;
	const char *point = memchr(digit, '.', end - digit);
	int whole_digits = (int) ((point ? point : end) - digit);
	int scale = point ? (int) (end - point - 1) : 0;
	int weight = (whole_digits - 1) / NUMERIC_GROUP_DIGITS;
	int ngroups = 0;

	for (int digits_left = whole_digits - weight * NUMERIC_GROUP_DIGITS; digit < end;
		 digits_left = NUMERIC_GROUP_DIGITS)
	{
		int group = 0;

		digit += digit == point;
		while (digits_left-- > 0)
			group = group * 10 + (digit < end ? *digit++ - '0' : 0);
		if (group == 0 && ngroups == 0)
			weight--;
		else
			normalized[++ngroups] = (uint16) group;
	}
	while (ngroups > 0 && normalized[ngroups] == 0)
		ngroups--;

	normalized[0] =
		(uint16) (0x8000 | scale << 7 | (ngroups == 0 ? 0 : (negative ? 0x2000 : 0) | (weight & 0x7F)));
	SET_VARSIZE(result, VARHDRSZ + (1 + ngroups) * sizeof(uint16));
	return (int) VARSIZE(result);
}

/* The group at any index, stored or not. */
static inline uint32
short_numeric_group(const ShortNumeric *number, int index)
{
	return index >= 0 && index < number->ngroups ? number->groups[index] : 0;
}

#endif

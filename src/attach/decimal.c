/*
 * decimal.c
 *		Numbers as Java prints them and as Kafka Connect packs them.
 */
#include "postgres.h"

#include "compat.h"

#include "attach/decimal.h"
#include "format/wire_json.h"
#include "miscadmin.h"

/* The powers of ten that Java writes without an exponent. */
#define MIN_PLAIN_FLOAT (-3)
#define MAX_PLAIN_FLOAT 6
#define MIN_PLAIN_EXACT (-6)

/* A byte times this many digits' worth, with its carry, fits 64 bits. */
#define DIGITS_PER_STEP 16

bool
decimal_parse(char *text, Decimal *decimal)
{
	char *from = text + (text[0] == '-');
	bool in_fraction = false;

	if (!isdigit((unsigned char) *from))
		return false;

	*decimal = (Decimal){.negative = from > text, .digits = text};
	for (; *from != '\0' && *from != 'e'; from++)
	{
		if (*from == '.')
			in_fraction = true;
		else
		{
			if (*from != '0' || decimal->count > 0)
				text[decimal->count++] = *from;
			decimal->scale += in_fraction;
		}
	}
	if (*from == 'e')
		decimal->scale -= (int) strtol(from + 1, NULL, 10);
	if (decimal->count == 0)
		text[decimal->count++] = '0';
	return true;
}

void
decimal_trim(Decimal *decimal, int min_scale)
{
	if (decimal->digits[0] == '0')
		decimal->scale = min_scale == PG_INT32_MIN ? 0 : min_scale;
	for (; decimal->count > 1 && decimal->digits[decimal->count - 1] == '0' && decimal->scale > min_scale;
		 decimal->count--)
		decimal->scale--;
}

static int
get_exponent(Decimal decimal)
{
	return decimal.count - 1 - decimal.scale;
}

/* The digits with this many decimal digits, and zeros wherever there are none. */
static StringInfo
write_plain(Decimal decimal, int places)
{
	StringInfo out = makeStringInfo();
	int exponent = get_exponent(decimal);

	if (decimal.negative)
		appendStringInfoChar(out, '-');
	for (int power = Max(exponent, 0); power >= -places; power--)
	{
		int i = exponent - power;

		if (power == -1)
			appendStringInfoChar(out, '.');
		appendStringInfoChar(out, i >= 0 && i < decimal.count ? decimal.digits[i] : '0');
	}
	return out;
}

static Bytes
write_scientific(Decimal decimal, int min_places, const char *plus)
{
	int exponent = get_exponent(decimal);
	StringInfo out;

	decimal.scale = decimal.count - 1;
	out = write_plain(decimal, Max(decimal.scale, min_places));
	appendStringInfo(out, "E%s%d", exponent > 0 ? plus : "", exponent);
	return wire_get_contents(out);
}

Bytes
decimal_format_float(Decimal decimal)
{
	decimal_trim(&decimal, PG_INT32_MIN);
	if (get_exponent(decimal) < MIN_PLAIN_FLOAT || get_exponent(decimal) > MAX_PLAIN_FLOAT)
		return write_scientific(decimal, 1, "");
	return wire_get_contents(write_plain(decimal, Max(decimal.scale, 1)));
}

Bytes
decimal_format_exact(Decimal decimal)
{
	if (decimal.scale < 0 || get_exponent(decimal) < MIN_PLAIN_EXACT)
		return write_scientific(decimal, 0, "+");
	return wire_get_contents(write_plain(decimal, decimal.scale));
}

Bytes
decimal_encode_unscaled(Decimal decimal)
{
	int size = decimal.count / 2 + 2;
	uint8 *start = palloc0(size);
	uint8 *end = start + size;
	uint8 *top = end;

	for (int i = 0; i < decimal.count;)
	{
		uint64 factor = 1;
		uint64 carry = 0;

		CHECK_FOR_INTERRUPTS();
		for (int stop = Min(i + DIGITS_PER_STEP, decimal.count); i < stop; i++)
		{
			factor *= 10;
			carry = carry * 10 + (decimal.digits[i] - '0');
		}
		for (uint8 *byte = end; byte > top || carry > 0; carry >>= BITS_PER_BYTE)
		{
			carry += *--byte * factor;
			*byte = (uint8) carry;
			top = Min(top, byte);
		}
	}

	if (decimal.negative)
	{
		bool borrow = false;

		for (int i = size - 1; i >= 0; i--)
		{
			start[i] = (uint8) (-start[i] - borrow);
			borrow |= start[i] != 0;
		}
	}

	while (end - start > 1 && start[0] == (IS_HIGHBIT_SET(start[1]) ? 0xff : 0))
		start++;
	return bytes_of((char *) start, (int) (end - start));
}

/*
 * avro_number.c
 *		Encoding JSON numbers as Avro's integers, floats and decimals.
 *
 * A number whose digits fit 64 bits is converted with integer arithmetic.  Any other is converted through
 * text.
 */
#include "postgres.h"

#include "compat.h"

#include <ctype.h>
#include <float.h>
#include <math.h>

#include "common/int.h"
#include "datatype/timestamp.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/float.h"

#include "contract/avro/avro_internal.h"
#include "util/short_numeric.h"

#define MAX_POWER 18

/* The bytes needed for "digits" decimal digits and a sign: a digit takes less than 5/12 of a byte. */
#define BYTES_FOR_DIGITS(digits) ((digits) *5 / 12 + 2)

/* The cost of a call into numeric.c. */
#define SLOW_NUMBER_STEPS 20

static const int64 powers_of_ten[MAX_POWER + 1] = {1,
												   10,
												   100,
												   1000,
												   10000,
												   100000,
												   1000000,
												   10000000,
												   100000000,
												   1000000000,
												   10000000000,
												   100000000000,
												   1000000000000,
												   10000000000000,
												   100000000000000,
												   1000000000000000,
												   10000000000000000,
												   100000000000000000,
												   1000000000000000000};

/* digits * 10^exponent.  If the exponent is negative, the digits do not end in 0. */
typedef struct SmallNumber
{
	int64 digits;
	int exponent;
} SmallNumber;

/* Like SmallNumber with any number of digits, as text that may contain a decimal point. */
typedef struct LongNumber
{
	const char *digits; /* the first that is not 0 */
	int64 count;		/* up to the last that is not 0 */
	int64 exponent;
	bool negative;
} LongNumber;

static inline bool
read_small_number(Numeric stored, SmallNumber *result)
{
	ShortNumeric number;
	int64 digits = 0;
	int exponent;

	if (!short_numeric_read(stored, &number))
		return false;

	exponent = number.ngroups == 0 ? 0 : (number.weight + 1 - number.ngroups) * NUMERIC_GROUP_DIGITS;
	for (int i = 0; i < number.ngroups; i++)
	{
		int64 group = number.negative ? -number.groups[i] : number.groups[i];

		if (pg_mul_s64_overflow(digits, NUMERIC_GROUP_BASE, &digits) ||
			pg_add_s64_overflow(digits, group, &digits))
			return false;
	}
	for (; exponent < 0 && digits % 10 == 0; exponent++)
		digits /= 10;
	*result = (SmallNumber){digits, exponent};
	return true;
}

/* The number times 10^scale, if that is an integer of 64 bits. */
static inline bool
scale_small_number(SmallNumber number, int scale, int64 *result)
{
	int power = number.exponent + scale;

	return power >= 0 && power <= MAX_POWER &&
		   !pg_mul_s64_overflow(number.digits, powers_of_ten[power], result);
}

static char *
format_number(AvroEncoder *encoder, JsonView item)
{
	char *text = DatumGetCString(DirectFunctionCall1(numeric_out, PointerGetDatum(item.data)));

	avro_consume_steps(&encoder->walk, SLOW_NUMBER_STEPS + (int64) strlen(text) / 2);
	return text;
}

/* An integer that is written with dozens of zeros after the decimal point is not stored in the short form. */
static pg_noinline bool
read_padded_number(AvroEncoder *encoder, JsonView item, SmallNumber *result)
{
	Numeric trimmed = DatumGetNumeric(DirectFunctionCall1(numeric_trim_scale, PointerGetDatum(item.data)));
	bool ok = read_small_number(trimmed, result);

	pfree(trimmed);
	avro_consume_steps(&encoder->walk, SLOW_NUMBER_STEPS + item.len);
	return ok;
}

bool
avro_encode_integer(AvroEncoder *encoder, const AvroSchema *type, JsonView item, const AvroPath *path)
{
	SmallNumber number;
	int64 value;

	if (!(read_small_number((Numeric) item.data, &number) || read_padded_number(encoder, item, &number)) ||
		!scale_small_number(number, 0, &value) || (type->kind == AVRO_INT && value != (int32) value))
		return avro_reject(&encoder->walk, path, "expected a whole number in the range of %s",
						   avro_kind_names[type->kind]);

	if (type->logical != NULL && type->logical->logical_kind == AVRO_TIME &&
		(value < 0 || value >= SECS_PER_DAY * powers_of_ten[type->logical->fraction_digits]))
		return avro_reject(&encoder->walk, path, "out of the range of %s", type->logical->name);

	avro_put_long(encoder->out, value);
	return true;
}

/* If the digits and the power of ten are both exact in the target type, one operation rounds correctly. */
static inline bool
read_real_exactly(Numeric stored, bool is_single_precision, double *result)
{
	int64 max_digits = INT64CONST(1) << (is_single_precision ? FLT_MANT_DIG : DBL_MANT_DIG);
	SmallNumber number;
	double power;

	if (!read_small_number(stored, &number) || number.digits > max_digits || number.digits < -max_digits ||
		abs(number.exponent) > (is_single_precision ? 10 : MAX_POWER))
		return false;
	power = (double) powers_of_ten[abs(number.exponent)];
	*result = number.exponent < 0 ? (double) number.digits / power : (double) number.digits * power;
	return true;
}

/* JSON has no numbers for these, so to_jsonb writes strings. */
static bool
read_special_real(Bytes text, double *result)
{
	if (bytes_equal(text, bytes_of_cstring("NaN")))
		*result = get_float8_nan();
	else if (bytes_equal(text, bytes_of_cstring("Infinity")))
		*result = get_float8_infinity();
	else if (bytes_equal(text, bytes_of_cstring("-Infinity")))
		*result = -get_float8_infinity();
	else
		return false;
	return true;
}

static inline void
put_little_endian(StringInfo out, const void *value, int size)
{
	char *dest = avro_reserve_bytes(out, size);

#ifdef WORDS_BIGENDIAN
	for (int i = 0; i < size; i++)
		dest[i] = ((const char *) value)[size - 1 - i];
#else
	memcpy(dest, value, size);
#endif
}

bool
avro_encode_real(AvroEncoder *encoder, const AvroSchema *type, JsonView item, const AvroPath *path)
{
	bool is_single_precision = type->kind == AVRO_FLOAT;
	double value;

	if (item.kind == KIND_STRING)
	{
		if (!read_special_real(json_view_get_string(item), &value))
			return avro_reject_kind(encoder, avro_get_type_name(type), KIND_STRING, path);
	}
	else if (!read_real_exactly((Numeric) item.data, is_single_precision, &value))
	{
		char *text = format_number(encoder, item);

		value = is_single_precision ? strtof(text, NULL) : strtod(text, NULL);
		pfree(text);
		if (isinf(value))
			return avro_reject(&encoder->walk, path, "out of the range of %s", avro_get_type_name(type));
	}

	if (is_single_precision)
		put_little_endian(encoder->out, &(float){(float) value}, sizeof(float));
	else
		put_little_endian(encoder->out, &value, sizeof(double));
	return true;
}

static bool
skip_sign(const char **src, const char *end)
{
	return *src < end && (**src == '-' || **src == '+') && *(*src)++ == '-';
}

static bool
parse_exponent(const char *src, const char *end, int64 *result)
{
	bool negative = skip_sign(&src, end);
	int64 exponent = 0;

	if (src == end)
		return false;
	for (; src < end; src++)
	{
		if (!isdigit((unsigned char) *src))
			return false;
		exponent = Min(exponent * 10 + (*src - '0'), PG_INT32_MAX);
	}
	*result = negative ? -exponent : exponent;
	return true;
}

/*
 * Parse a number as JSON or a decimal library writes it.  Not every server version has a numeric_in() that
 * can fail without an ERROR.
 */
static bool
parse_long_number(Bytes text, LongNumber *result)
{
	const char *src = text.data;
	const char *end = src + text.len;
	int64 digit_count = 0; /* digits */
	int64 point = -1;	   /* digits before the decimal point */
	int64 first = 0;

	*result = (LongNumber){.negative = skip_sign(&src, end)};
	for (; src < end && *src != 'e' && *src != 'E'; src++)
	{
		if (*src == '.' && point < 0)
		{
			point = digit_count;
			continue;
		}
		if (!isdigit((unsigned char) *src))
			return false;
		if (*src != '0' && result->digits == NULL)
		{
			result->digits = src;
			first = digit_count;
		}
		digit_count++;
		if (*src != '0')
			result->count = digit_count - first;
	}
	if (digit_count == 0 || (src < end && !parse_exponent(src + 1, end, &result->exponent)))
		return false;

	result->exponent += (point < 0 ? digit_count : point) - (first + result->count);
	return true;
}

/* Write the first "digits" digits, padded with zeros, as a big-endian integer in two's complement. */
static void
convert_long_number(const LongNumber *number, int digits, uint8 *bytes, int size)
{
	const char *src = number->digits;
	int sign = number->negative ? -1 : 1;

	memset(bytes, 0, size);
	for (int converted_count = 0; converted_count < digits;)
	{
		int chunk = Min(digits - converted_count, 15);
		int64 carry = 0;

		for (int i = 0; i < chunk; i++, converted_count++)
		{
			carry *= 10;
			if (converted_count >= number->count)
				continue;
			src += *src == '.';
			carry += (int64) sign * (*src++ - '0');
		}
		for (int i = size - 1; i >= 0; i--)
		{
			carry += bytes[i] * powers_of_ten[chunk];
			bytes[i] = (uint8) carry;
			carry >>= BITS_PER_BYTE;
		}
	}
}

/* Append a big-endian integer in as few bytes as it needs, or in as many as a fixed has. */
static void
put_unscaled(AvroEncoder *encoder, const AvroSchema *type, const uint8 *bytes, int size)
{
	uint8 sign = (bytes[0] & 0x80) ? 0xFF : 0;

	for (; size > 1 && bytes[0] == sign && (bytes[1] & 0x80) == (sign & 0x80); size--)
		bytes++;

	if (type->kind == AVRO_FIXED)
	{
		/* The compiler checked that the precision fits. */
		Assert(size <= type->count);
		avro_consume_steps(&encoder->walk, type->count);
		memset(avro_reserve_bytes(encoder->out, type->count - size), sign, type->count - size);
	}
	else
		avro_put_long(encoder->out, size);
	avro_put_raw(encoder->out, bytes_of((const char *) bytes, size));
}

static pg_noinline bool
encode_decimal_text(AvroEncoder *encoder, const AvroSchema *type, Bytes text, const AvroPath *path)
{
	uint8 bytes[BYTES_FOR_DIGITS(AVRO_MAX_PRECISION)];
	LongNumber number;
	int64 digits;

	if (!parse_long_number(text, &number))
		return avro_reject(&encoder->walk, path, "expected a decimal number");

	digits = number.count == 0 ? 0 : number.count + number.exponent + type->scale;
	if (digits < number.count)
		return avro_reject(&encoder->walk, path, "more than %d digits after the decimal point", type->scale);
	if (digits > type->precision)
		return avro_reject(&encoder->walk, path, "too large for a decimal of precision %d and scale %d",
						   type->precision, type->scale);

	avro_consume_steps(&encoder->walk, digits + digits * digits / 256);
	convert_long_number(&number, (int) digits, bytes, BYTES_FOR_DIGITS((int) digits));
	put_unscaled(encoder, type, bytes, BYTES_FOR_DIGITS((int) digits));
	return true;
}

bool
avro_encode_decimal(AvroEncoder *encoder, const AvroSchema *type, JsonView item, const AvroPath *path)
{
	int64 limit = powers_of_ten[Min(type->precision, MAX_POWER)];
	SmallNumber number;
	int64 unscaled;
	char *text;
	bool ok;

	if (item.kind == KIND_STRING)
		return encode_decimal_text(encoder, type, json_view_get_string(item), path);

	if (read_small_number((Numeric) item.data, &number) &&
		scale_small_number(number, type->scale, &unscaled) && unscaled < limit && unscaled > -limit)
	{
		uint64 big_endian = pg_hton64((uint64) unscaled);

		put_unscaled(encoder, type, (const uint8 *) &big_endian, sizeof(big_endian));
		return true;
	}

	text = format_number(encoder, item);
	ok = encode_decimal_text(encoder, type, bytes_of_cstring(text), path);
	pfree(text);
	return ok;
}

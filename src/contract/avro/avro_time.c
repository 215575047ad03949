/*
 * avro_time.c
 *		Encoding ISO 8601 dates, times and timestamps as Avro's logical types.
 *
 * The server's own parser is unsuitable: it depends on DateStyle, TimeZone and the time zone abbreviations,
 * accepts words such as "now", has only microsecond precision, and quotes its input in errors.
 */
#include "postgres.h"

#include "compat.h"

#include "common/int.h"
#include "utils/datetime.h"

#include "contract/avro/avro_internal.h"

typedef struct Scanner
{
	const char *next;
	const char *end;
} Scanner;

static inline bool
next_is_digit(const Scanner *scanner)
{
	return scanner->next < scanner->end && *scanner->next >= '0' && *scanner->next <= '9';
}

static inline bool
skip_character(Scanner *scanner, char expected)
{
	if (scanner->next == scanner->end || *scanner->next != expected)
		return false;
	scanner->next++;
	return true;
}

static inline bool
parse_two_digits(Scanner *scanner, int max, int *result)
{
	unsigned tens;
	unsigned units;

	if (scanner->end - scanner->next < 2)
		return false;
	tens = *scanner->next++ - '0';
	units = *scanner->next++ - '0';
	*result = (int) (tens * 10 + units);
	return tens <= 9 && units <= 9 && *result <= max;
}

/* to_jsonb puts the era last, even after an offset. */
static inline bool
strip_era_bc(Scanner *scanner)
{
	if (scanner->end - scanner->next < 3 || memcmp(scanner->end - 3, " BC", 3) != 0)
		return false;
	scanner->end -= 3;
	return true;
}

/* YYYY-MM-DD, as days since 1970. */
static inline bool
parse_date(Scanner *scanner, int64 *days)
{
	bool bc = strip_era_bc(scanner);
	int digits = 0;
	int year = 0;
	int month;
	int day;

	for (; digits < 7 && next_is_digit(scanner); digits++)
		year = year * 10 + (*scanner->next++ - '0');
	if (digits < 4 || (bc && year == 0) || !skip_character(scanner, '-') ||
		!parse_two_digits(scanner, MONTHS_PER_YEAR, &month) || !skip_character(scanner, '-') ||
		!parse_two_digits(scanner, 31, &day))
		return false;

	if (bc)
		year = 1 - year;
	if (month < 1 || day < 1 || day > day_tab[isleap(year)][month - 1] || !IS_VALID_JULIAN(year, month, day))
		return false;
	*days = date2j(year, month, day) - UNIX_EPOCH_JDATE;
	return true;
}

/* HH:MM[:SS], as seconds.  A leap second counts as the next one, as it does in PostgreSQL. */
static inline bool
parse_time_of_day(Scanner *scanner, int *seconds)
{
	int hour;
	int minute;
	int second = 0;

	if (!parse_two_digits(scanner, HOURS_PER_DAY - 1, &hour) || !skip_character(scanner, ':') ||
		!parse_two_digits(scanner, MINS_PER_HOUR - 1, &minute) ||
		(skip_character(scanner, ':') && !parse_two_digits(scanner, SECS_PER_MINUTE, &second)))
		return false;
	*seconds = hour * SECS_PER_HOUR + minute * SECS_PER_MINUTE + second;
	return true;
}

/* [.FFF], as *units of 1 / *per_second seconds.  Digits beyond the first "digits" are dropped. */
static inline bool
parse_fraction(Scanner *scanner, int digits, int64 *units, int64 *per_second)
{
	bool present = skip_character(scanner, '.');

	if (present != next_is_digit(scanner))
		return false;

	*units = 0;
	*per_second = 1;
	for (int i = 0; i < digits; i++)
	{
		*units = *units * 10 + (next_is_digit(scanner) ? *scanner->next++ - '0' : 0);
		*per_second *= 10;
	}
	while (next_is_digit(scanner))
		scanner->next++;
	return true;
}

/* Nothing, Z, or a sign and HH[[:]MM[:SS]], as seconds east of UTC. */
static inline bool
parse_utc_offset(Scanner *scanner, int *seconds)
{
	int hour;
	int minute = 0;
	int second = 0;
	bool west;

	*seconds = 0;
	if (scanner->next == scanner->end || skip_character(scanner, 'Z') || skip_character(scanner, 'z'))
		return true;

	(void) skip_character(scanner, ' ');
	west = skip_character(scanner, '-');
	if (!(west || skip_character(scanner, '+')) || !parse_two_digits(scanner, HOURS_PER_DAY - 1, &hour) ||
		((skip_character(scanner, ':') || next_is_digit(scanner)) &&
		 !parse_two_digits(scanner, MINS_PER_HOUR - 1, &minute)) ||
		(skip_character(scanner, ':') && !parse_two_digits(scanner, SECS_PER_MINUTE - 1, &second)))
		return false;
	*seconds = (west ? -1 : 1) * (hour * SECS_PER_HOUR + minute * SECS_PER_MINUTE + second);
	return true;
}

/* The value is seconds * per_second + units.  For a date, "seconds" counts days. */
typedef struct TimeValue
{
	int64 seconds;
	int64 per_second;
	int64 units;
} TimeValue;

static inline bool
parse_time_value(Scanner *scanner, const AvroLogicalType *logical, TimeValue *time_value)
{
	int64 days = 0;
	int time_of_day;
	int offset = 0;

	if (logical->logical_kind == AVRO_DATE)
		return parse_date(scanner, &time_value->seconds);

	if (logical->logical_kind != AVRO_TIME &&
		!(parse_date(scanner, &days) &&
		  (skip_character(scanner, 'T') || skip_character(scanner, ' ') || skip_character(scanner, 't'))))
		return false;
	if (!parse_time_of_day(scanner, &time_of_day) ||
		!parse_fraction(scanner, logical->fraction_digits, &time_value->units, &time_value->per_second))
		return false;
	if (logical->logical_kind == AVRO_TIMESTAMP && !parse_utc_offset(scanner, &offset))
		return false;

	time_value->seconds = days * SECS_PER_DAY + time_of_day - offset;
	return logical->logical_kind != AVRO_TIME || time_of_day < SECS_PER_DAY;
}

bool
avro_encode_time(AvroEncoder *encoder, const AvroSchema *type, JsonView item, const AvroPath *path)
{
	static const char *const formats[] = {[AVRO_DATE] = "YYYY-MM-DD",
										  [AVRO_TIME] = "HH:MM:SS, without an offset",
										  [AVRO_TIMESTAMP] = "YYYY-MM-DDTHH:MM:SS+HH:MM",
										  [AVRO_LOCAL_TIMESTAMP] = "YYYY-MM-DDTHH:MM:SS, without an offset"};
	const AvroLogicalType *logical = type->logical;
	Scanner scanner = {item.data, item.data + item.len};
	TimeValue time_value = {.per_second = 1};
	int64 value;

	if (!parse_time_value(&scanner, logical, &time_value) || scanner.next != scanner.end)
		return avro_reject(&encoder->walk, path, "expected a valid %s in the form %s", logical->name,
						   formats[logical->logical_kind]);

	/* Count back from the next second, or the multiplication would overflow for the earliest values. */
	if (time_value.seconds < 0)
	{
		time_value.seconds++;
		time_value.units -= time_value.per_second;
	}
	if (pg_mul_s64_overflow(time_value.seconds, time_value.per_second, &value) ||
		pg_add_s64_overflow(value, time_value.units, &value))
		return avro_reject(&encoder->walk, path, "out of the range of %s", logical->name);

	avro_put_long(encoder->out, value);
	return true;
}

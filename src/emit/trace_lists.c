/*
 * trace_lists.c
 *		The lists in the W3C headers tracestate and baggage.
 *
 * OpenTelemetry's SDKs may discard a whole list for one invalid member, so only valid members are sent, up
 * to the standards' limits.  No input raises an error.
 */
#include "postgres.h"

#include "compat.h"

#include "emit/trace_lists.h"
#include "miscadmin.h"
#include "util/ascii.h"

#define STATE_MAX_MEMBERS 32
#define STATE_MAX_KEY_LENGTH 256
#define STATE_MAX_TENANT_LENGTH 241
#define STATE_MAX_SYSTEM_LENGTH 14
#define STATE_MAX_VALUE_LENGTH 256
#define STATE_LARGE_MEMBER_LENGTH 128

#define BAGGAGE_MAX_MEMBERS 180
#define BAGGAGE_MAX_LENGTH 8192

/* Printable ASCII, except for the space, the double quote, the comma, the semicolon and the backslash. */
#define BAGGAGE_VALUE_PUNCTUATION "!#$%&'()*+-./:<=>?@[]^_`{|}~"

static bool
is_state_key_part(Bytes part, int max_length, bool may_start_with_digit)
{
	if (part.len == 0 || part.len > max_length ||
		!(ascii_is_lower(part.data[0]) || (may_start_with_digit && ascii_is_digit(part.data[0]))))
		return false;
	for (int i = 1; i < part.len; i++)
		if (!ascii_is_lower(part.data[i]) && !ascii_is_digit(part.data[i]) &&
			!ascii_is_one_of(part.data[i], "_-*/"))
			return false;
	return true;
}

/* A simple key or "tenant@system", as in Level 1 of the standard, which is what the SDKs accept. */
static bool
is_state_key(Bytes key)
{
	Bytes system = key;
	Bytes tenant = bytes_split(&system, '@');

	if (system.data == NULL)
		return is_state_key_part(key, STATE_MAX_KEY_LENGTH, false);
	return is_state_key_part(tenant, STATE_MAX_TENANT_LENGTH, true) &&
		   is_state_key_part(system, STATE_MAX_SYSTEM_LENGTH, false);
}

static bool
is_state_value(Bytes value)
{
	if (value.len == 0 || value.len > STATE_MAX_VALUE_LENGTH)
		return false;
	for (int i = 0; i < value.len; i++)
		if (value.data[i] < ' ' || value.data[i] > '~' || value.data[i] == '=')
			return false;
	return true;
}

/* Fill "members" with the first valid member of each key, and return their count. */
static int
parse_state_members(Bytes state, Bytes *members)
{
	Bytes keys[STATE_MAX_MEMBERS];
	int count = 0;

	while (state.len > 0 && count < STATE_MAX_MEMBERS)
	{
		Bytes member = bytes_trim(bytes_split(&state, ','));
		Bytes value = member;
		Bytes key = bytes_split(&value, '=');
		bool keep = is_state_key(key) && is_state_value(value);

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; keep && i < count; i++)
			keep = !bytes_equal(keys[i], key);
		if (keep)
		{
			keys[count] = key;
			members[count++] = member;
		}
	}
	return count;
}

int
trace_clean_state(Bytes state, char *out)
{
	Bytes members[STATE_MAX_MEMBERS];
	int count = parse_state_members(state, members);
	int length = -1; /* the first member has no comma */

	for (int i = 0; i < count; i++)
		length += 1 + members[i].len;

	/* The standard truncates by removing large members first, and then those at the end. */
	for (int i = count - 1; i >= 0 && length > TRACESTATE_MAX_LENGTH; i--)
		if (members[i].len > STATE_LARGE_MEMBER_LENGTH)
		{
			length -= 1 + members[i].len;
			members[i] = NULL_BYTES;
		}

	length = 0;
	for (int i = 0; i < count; i++)
	{
		if (members[i].data == NULL)
			continue;
		if (length + (length > 0) + members[i].len > TRACESTATE_MAX_LENGTH)
			break;
		if (length > 0)
			out[length++] = ',';
		memcpy(out + length, members[i].data, members[i].len);
		length += members[i].len;
	}
	return length;
}

/* Append "separator" and key=value, or a property's bare key.  If that is invalid, append nothing. */
static bool
append_baggage_pair(StringInfo out, const char *separator, Bytes pair, bool is_property)
{
	Bytes value = pair;
	Bytes key = bytes_trim(bytes_split(&value, '='));

	CHECK_FOR_INTERRUPTS();
	if (key.len == 0 || ascii_span(key, ASCII_TOKEN_PUNCTUATION) < key.len || (!is_property && !value.data))
		return false;

	appendStringInfoString(out, separator);
	appendBinaryStringInfo(out, key.data, key.len);
	if (value.data)
	{
		appendStringInfoChar(out, '=');
		ascii_append_percent_encoded(out, bytes_trim(value), BAGGAGE_VALUE_PUNCTUATION);
	}
	return true;
}

Bytes
trace_clean_baggage(Bytes baggage)
{
	StringInfoData out;
	int count = 0;

	initStringInfo(&out);
	while (baggage.len > 0 && count < BAGGAGE_MAX_MEMBERS)
	{
		Bytes member = bytes_trim(bytes_split(&baggage, ','));
		int start = out.len;

		if (member.len > BAGGAGE_MAX_LENGTH ||
			!append_baggage_pair(&out, count > 0 ? "," : "", bytes_split(&member, ';'), false))
			continue;
		while (member.len > 0)
			append_baggage_pair(&out, ";", bytes_split(&member, ';'), true);

		if (out.len > BAGGAGE_MAX_LENGTH)
			out.len = start;
		else
			count++;
	}
	return bytes_of(out.data, out.len);
}

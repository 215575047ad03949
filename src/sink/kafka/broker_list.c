/*
 * broker_list.c
 *		The value of bootstrap.servers.
 */
#include "postgres.h"
#include "compat.h"

#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "sink/kafka/broker_list.h"
#include "sink/kafka/protocol.h"
#include "util/input.h"

#define DEFAULT_PORT 9092
#define SEPARATORS ",; \"'"
#define DIGITS "0123456789"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_" DIGITS

/* The text is not quoted: a pasted URL may hold a password. */
static void
report_invalid_address(int ordinal, const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid list of Kafka brokers"),
			errdetail("Address %d %s.", ordinal, reason),
			errhint("Write it as \"host:9092\" or \"host1:9092,host2:9092\"."));
}

static int
parse_port(const char *text, int ordinal)
{
	size_t digits = strspn(text, DIGITS);
	long port = strtol(text, NULL, 10);

	if (digits == 0 || (text[digits] != '\0' && strcmp(text + digits, "/") != 0) || port < 1 || port > 65535)
		report_invalid_address(ordinal, "has no port between 1 and 65535 after its colon");
	return (int) port;
}

/* Appends the address's scheme, if it has one, to *schemes.  Returns the rest of the address. */
static const char *
parse_scheme(const char *address, int ordinal, List **schemes)
{
	const char *scheme_end = strstr(address, "://");

	if (scheme_end == NULL)
	{
		/* In "SSL host:9093", "SSL" would be parsed as a host. */
		if (protocol_is_name(address))
			report_invalid_address(ordinal,
								   "is the name of a protocol, which needs \"://\" and a host after it");
		return address;
	}
	if (scheme_end == address || address + strspn(address, HOST_CHARACTERS "+") != scheme_end)
		report_invalid_address(ordinal, "has an invalid scheme before its \"://\"");
	*schemes = lappend(*schemes, input_normalize_keyword(pnstrdup(address, scheme_end - address)));
	return scheme_end + strlen("://");
}

static void
append_address(StringInfo list, const char *host, int ordinal)
{
	size_t length = strspn(host, HOST_CHARACTERS);
	int port = DEFAULT_PORT;

	if (strchr(host, '@'))
		report_invalid_address(ordinal,
							   "holds a login, which belongs in sasl.username and sasl.password.file");
	if (host[0] == '[')
	{
		length = 1 + strspn(host + 1, HOST_CHARACTERS ":%");
		if (length == 1 || host[length++] != ']')
			report_invalid_address(ordinal, "is not an IPv6 address in brackets");
	}
	if (length == 0 || strspn(host, DIGITS) == length)
		report_invalid_address(ordinal, "has no host");
	if (length > 255)
		report_invalid_address(ordinal, "has too long a host name");

	if (host[length] == ':')
		port = parse_port(host + length + 1, ordinal);
	else if (host[length] != '\0' && strcmp(host + length, "/") != 0)
		report_invalid_address(ordinal, "has a character that no host name has");

	appendStringInfo(list, "%s%.*s:%d", list->len > 0 ? "," : "", (int) length, host, port);
}

/* A JSON array, an SQL array, or just the addresses. */
static char *
strip_brackets(char *text)
{
	size_t length = strlen(text);
	bool is_json = text[0] == '[' && strchr(SEPARATORS, text[1]) && text[length - 1] == ']';

	if (is_json || (text[0] == '{' && text[length - 1] == '}'))
		return pnstrdup(text + 1, length - 2);
	return text;
}

static char *
parse_list(const char *input, List **schemes)
{
	StringInfoData list;
	char *rest;
	int ordinal = 1;

	initStringInfo(&list);
	for (char *address = strtok_r(strip_brackets(input_normalize_spaces(input)), SEPARATORS, &rest); address;
		 address = strtok_r(NULL, SEPARATORS, &rest))
	{
		CHECK_FOR_INTERRUPTS();
		append_address(&list, parse_scheme(address, ordinal, schemes), ordinal);
		ordinal++;
	}
	if (list.len == 0)
		report_invalid_address(1, "is missing");
	return list.data;
}

char *
broker_list_normalize(const char *input)
{
	List *schemes = NIL;

	return parse_list(input, &schemes);
}

List *
broker_list_get_schemes(const char *input)
{
	List *schemes = NIL;

	(void) parse_list(input, &schemes);
	return schemes;
}

bool
broker_list_contains(const char *list, const char *address)
{
	while (*list)
	{
		size_t length = strcspn(list, ",");

		if (length == strlen(address) && pg_strncasecmp(list, address, length) == 0)
			return true;
		list += length + (list[length] == ',');
	}
	return false;
}

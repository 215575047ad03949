/*
 * database_name.c
 *		A database's name in a known encoding.
 *
 * pg_database is shared, and holds each name in the encoding of the database from which CREATE DATABASE was
 * run.  That is not recorded, so the name can be invalid in the encoding of the database that it names.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/database_name.h"
#include "catalog/namespace.h"
#include "commands/dbcommands.h"
#include "common/string.h"
#include "mb/pg_wchar.h"

/* The bytes that cannot be converted, and all that follow them, become question marks unless they are ASCII.
 */
static char *
convert_name(char *name, int source_encoding, int target_encoding)
{
	Oid conversion = FindDefaultConversionProc(source_encoding, target_encoding);
	int length = (int) strlen(name);
	int capacity = length * MAX_CONVERSION_GROWTH + 1;
	char *converted = palloc0(capacity);

	if (OidIsValid(conversion))
		name += pg_do_encoding_conversion_buf(conversion, source_encoding, target_encoding,
											  (unsigned char *) name, length, (unsigned char *) converted,
											  capacity, true);
	for (char *next = converted + strlen(converted); *name; name++)
		*next++ = IS_HIGHBIT_SET(*name) ? '?' : *name;
	return converted;
}

char *
database_name_get_utf8(Oid database)
{
	char *name = get_database_name(database);

	if (name == NULL || pg_verify_mbstr(PG_UTF8, name, (int) strlen(name), true))
		return name;
	return convert_name(name, GetDatabaseEncoding(), PG_UTF8);
}

char *
database_name_get_text(Oid database)
{
	char *name = database_name_get_utf8(database);
	int encoding = GetDatabaseEncoding();

	if (name == NULL || pg_is_ascii(name) || encoding == PG_UTF8 || encoding == PG_SQL_ASCII)
		return name;
	return convert_name(name, PG_UTF8, encoding);
}

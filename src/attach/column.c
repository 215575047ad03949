/*
 * column.c
 *		Finds a table's columns by their names, whatever their case and underscores.
 */
#include "postgres.h"

#include "compat.h"

#include "attach/column.h"
#include "util/input.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

const char *
column_get_name(Relation table, AttrNumber column)
{
	return NameStr(TupleDescAttr(RelationGetDescr(table), column - 1)->attname);
}

static char *
list_columns(Relation table, const List *columns)
{
	StringInfo names = makeStringInfo();
	ListCell *cell;

	foreach (cell, columns)
		appendStringInfo(names, "%s\"%s\"", names->len > 0 ? ", " : "",
						 column_get_name(table, lfirst_int(cell)));
	return names->data;
}

/* Without its case, and without what separates or quotes words. */
static char *
normalize_name(const char *name)
{
	char *loose = input_normalize_keyword(name);
	char *to = loose;

	for (const char *from = loose; *from; from++)
		if (*from != '_' && *from != '"')
			*to++ = *from;
	*to = '\0';
	return loose;
}

bool
column_names_match(const char *a, const char *b)
{
	return strcmp(normalize_name(a), normalize_name(b)) == 0;
}

/* All columns if there are no names. */
static List *
find_columns(Relation table, const char *const *names)
{
	List *found = NIL;

	for (AttrNumber column = 1; column <= RelationGetNumberOfAttributes(table); column++)
	{
		bool matches = names == NULL;

		for (int i = 0; names && names[i]; i++)
			matches |= column_names_match(names[i], column_get_name(table, column));
		if (matches && !TupleDescAttr(RelationGetDescr(table), column - 1)->attisdropped)
			found = lappend_int(found, column);
	}
	return found;
}

char *
column_list_names(Relation table)
{
	return list_columns(table, find_columns(table, NULL));
}

AttrNumber
column_guess(Relation table, const char *key, const char *const *names)
{
	List *found = names ? find_columns(table, names) : NIL;

	if (list_length(found) > 1)
		ereport(
			ERROR, errcode(ERRCODE_AMBIGUOUS_COLUMN),
			errmsg("several columns of table \"%s\" could be the %s", RelationGetRelationName(table), key),
			errdetail("The candidates are %s.", list_columns(table, found)),
			errhint("Give the exact name of one in the mapping's key \"%s\".", key));
	return found ? (AttrNumber) linitial_int(found) : InvalidAttrNumber;
}

AttrNumber
column_find(Relation table, const char *key, const char *name)
{
	AttrNumber column = InvalidAttrNumber;

	if (strlen(name) < NAMEDATALEN)
		column = get_attnum(RelationGetRelid(table), name);
	if (column <= 0)
		column = column_guess(table, key, NAMES(name));
	if (column == InvalidAttrNumber)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("column \"%s\" of table \"%s\" does not exist", name, RelationGetRelationName(table)),
			errdetail("Its columns are %s.", column_list_names(table)),
			errhint("Name one of them in the mapping's key \"%s\".  A constant is written {\"value\": ...}.",
					key));
	return column;
}

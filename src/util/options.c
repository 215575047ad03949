/*
 * options.c
 *		Look-ups in a list of DefElems.
 */
#include "postgres.h"

#include "compat.h"

#include "commands/defrem.h"
#include "util/options.h"

DefElem *
options_find(const List *options, const char *name)
{
	ListCell *cell;

	foreach (cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			return lfirst(cell);
	return NULL;
}

const char *
options_get_value(const List *options, const char *name)
{
	DefElem *option = options_find(options, name);

	return option && option->arg ? defGetString(option) : NULL;
}

/*
 * check_report.c
 *		The rows of outbox_check().
 */
#include "postgres.h"

#include "compat.h"

#include "monitor/check_report.h"
#include "monitor/result.h"

void
check_report(CheckSubject subject, const char *item, bool ok, const char *hint, const char *detail, ...)
{
	StringInfoData text;
	int needed = 0;

	initStringInfo(&text);
	do
	{
		va_list arguments;

		enlargeStringInfo(&text, needed);
		va_start(arguments, detail);
		needed = appendStringInfoVA(&text, detail, arguments);
		va_end(arguments);
	} while (needed > 0);
	result_add(subject.fcinfo, cell_outbox(subject.relid), ARG_TEXT(item), ARG_BOOL(ok), ARG_TEXT(text.data),
			   cell_text(hint));
	pfree(text.data);
}

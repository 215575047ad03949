/*
 * check_report.h
 *		The rows of outbox_check().
 */
#ifndef OUTBOX_MONITOR_CHECK_REPORT_H
#define OUTBOX_MONITOR_CHECK_REPORT_H

#include "fmgr.h"

/* Whom the findings are about. */
typedef struct CheckSubject
{
	FunctionCallInfo fcinfo;
	Oid relid; /* InvalidOid for the server, or for a cluster that no outbox uses */
} CheckSubject;

/* Add a row.  The hint may be NULL if it is ok, or else is advice. */
extern void check_report(CheckSubject subject, const char *item, bool ok, const char *hint,
						 const char *detail, ...) pg_attribute_printf(5, 6);

#endif

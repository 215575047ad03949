/*
 * relay_error.h
 *		Catches a relay's errors, and describes them for the views.
 */
#ifndef OUTBOX_RELAY_RELAY_ERROR_H
#define OUTBOX_RELAY_RELAY_ERROR_H

#include "shmem/report.h"

typedef struct RelayError
{
	ErrorInfo info;	  /* info.at is 0 if there is no error */
	bool is_shortage; /* of disk space, transaction ids or memory, so the same work may succeed later */
	bool is_disk_full;
} RelayError;

typedef enum RelayErrorFilter
{
	CATCH_ALL,
	CATCH_SHORTAGE,
	CATCH_SHORTAGE_SILENTLY /* without logging it */
} RelayErrorFilter;

typedef void (*RelayStep)(void *arg);

extern void relay_error_describe(const ErrorData *data, RelayError *error);

/*
 * Call the step.  If it raises an error that "filter" admits, abort its transaction, set *error and return
 * false.
 */
extern bool relay_error_try(RelayStep step, void *arg, RelayErrorFilter filter, RelayError *error);

#endif

/*
 * archive_trust.h
 *		Checks that only roles with the privileges of an outbox's owner control the code of its archive.
 */
#ifndef OUTBOX_RETENTION_ARCHIVE_TRUST_H
#define OUTBOX_RETENTION_ARCHIVE_TRUST_H

#include "catalog/outbox.h"
#include "utils/relcache.h"

/* ERROR if another role owns this table or partition, or may have created its triggers. */
extern void archive_trust_check_table(const Outbox *outbox, Relation table, const char *name);

/* ERROR if another role owns a function, operator or type that the table or one of its partitions uses. */
extern void archive_trust_check_dependencies(const Outbox *outbox, Relation table, const char *name);

#endif

/*
 * id_check.h
 *		Keeps attached tables from sending equal ids to one topic.
 */
#ifndef OUTBOX_ATTACH_ID_CHECK_H
#define OUTBOX_ATTACH_ID_CHECK_H

#include "attach/mapping.h"
#include "attach/names.h"

/*
 * ERROR if, with this mapping, the table's ids can equal those of another attached table on one topic.
 * "former" is the attachment that had the table's name until now, or NULL.
 */
extern void id_check_other_tables(Oid relid, const Mapping *mapping, Oid outbox, const ReservedName *former);

/* The same for a table that is attached already, after a change of its outbox's topic or cluster. */
extern void id_check_new_settings(Oid relid, const Mapping *mapping, Oid outbox);

/* Report at "elevel" if the table's sequence will repeat ids of "former" on one topic. */
extern void id_check_sequence(Oid relid, const Mapping *mapping, Oid outbox, const ReservedName *former,
							  int elevel);

#endif

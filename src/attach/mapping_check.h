/*
 * mapping_check.h
 *		Refuses a mapping and settings of its outbox that would together fail every insert.
 */
#ifndef OUTBOX_ATTACH_MAPPING_CHECK_H
#define OUTBOX_ATTACH_MAPPING_CHECK_H

#include "attach/mapping.h"
#include "catalog/outbox.h"

/* For a table that is being attached. */
extern void mapping_check_against_outbox(Relation table, const Mapping *mapping, const Outbox *outbox);

/* Have the attached tables checked, their ids included, when a setting of their outbox changes. */
extern void mapping_check_install_callback(void);

#endif

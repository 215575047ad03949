/*
 * definition.h
 *		Validates an outbox that a function or DDL has created or altered, and applies its settings.
 */
#ifndef OUTBOX_COMMANDS_DEFINITION_H
#define OUTBOX_COMMANDS_DEFINITION_H

#include "catalog/outbox.h"

/* ERROR if the foreign table has something that an outbox cannot have.  The caller has it locked. */
extern void definition_check_table(Oid relid);

/*
 * Validate and apply settings that were just stored, and record them in the history.  changed_settings is a
 * list of DefElems, without an arg for one that was reset.
 */
extern void definition_apply_settings(const Outbox *outbox, List *changed_settings, bool is_new_outbox);

#endif

/*
 * replace.h
 *		Keeps a relation that is not attached from silently replacing an attached table.
 */
#ifndef OUTBOX_ATTACH_REPLACE_H
#define OUTBOX_ATTACH_REPLACE_H

#include "attach/names.h"

extern void replace_install_hooks(void);

/* The reservation of the relation's name, this transaction's changes included.  NULL if there is none. */
extern const ReservedName *replace_find_reserved_name(Oid relid);

#endif

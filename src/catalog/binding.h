/*
 * binding.h
 *		The private function that ties an outbox to its storage.
 */
#ifndef OUTBOX_CATALOG_BINDING_H
#define OUTBOX_CATALOG_BINDING_H

#include "nodes/pg_list.h"

/*
 * Of the private tables and the stored form of events.  A change needs an update script that migrates them.
 */
#define STORAGE_LAYOUT 2

/*
 * The binding of a foreign table or of one of its private tables, or InvalidOid.  Its name is the prefix of
 * the storage's names.
 */
extern Oid binding_find(Oid relid);

/* The foreign table of a binding; InvalidOid if it has none, or if the binding is InvalidOid. */
extern Oid binding_get_outbox(Oid binding);

/* The statement that creates one.  "tables" is a list of OIDs. */
extern char *binding_build_definition(const char *prefix, Oid relid, const List *tables);

/* The Const nodes with which the select list of a function's prosqlbody starts. */
extern List *binding_parse_constants(Datum body);

/* The version of the storage's layout; 0 if the body is not what binding_build_definition() writes. */
extern int binding_get_layout(Oid binding);

/* Make a plain DROP of the foreign table drop its binding and its contracts too.  Cheap if it does already.
 */
extern void binding_set_auto_dependencies(Oid relid);

/* Keep other transactions from doing so, while this one changes a private function of the foreign table. */
extern void binding_lock_dependencies(Oid relid);

#endif

/*
 * compat.h
 *		Every difference between the supported PostgreSQL versions.
 *
 * The rest of the code is written against the newest one.  Each file includes this right after postgres.h.
 */
#ifndef OUTBOX_COMPAT_H
#define OUTBOX_COMPAT_H

#include "fmgr.h"

#if PG_VERSION_NUM < 150000
#error "outbox needs PostgreSQL 15 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#else
#undef PGDLLEXPORT
#define PGDLLEXPORT __attribute__((visibility("default")))

/* Only relations and databases are asked for their owner, and only servers and schemas for privileges. */
#define object_ownercheck(catalog, oid, role)                                                                \
	((catalog) == RelationRelationId ? pg_class_ownercheck(oid, role) : pg_database_ownercheck(oid, role))
#define object_aclcheck(catalog, oid, role, mode)                                                            \
	((catalog) == ForeignServerRelationId ? pg_foreign_server_aclcheck(oid, role, mode)                      \
										  : pg_namespace_aclcheck(oid, role, mode))
#define guc_malloc(level, size) malloc(size)
#define stringToQualifiedNameList(string, escontext) stringToQualifiedNameList(string)
#endif

#if PG_VERSION_NUM < 170000
/* The declaration must come before the macro. */
#include "common/jsonapi.h"
#define makeJsonLexContextCstringLen(lex, json, len, encoding, need_escapes)                                 \
	makeJsonLexContextCstringLen(json, len, encoding, need_escapes)
#endif

#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#define create_foreign_path(root, rel, rows, startup, total, pathkeys, private)                              \
	create_foreignscan_path(root, rel, NULL, rows, 0, startup, total, pathkeys, (rel)->lateral_relids, NULL, \
							NIL, private)
#define pathkey_is_descending(pathkey) ((pathkey)->pk_cmptype == COMPARE_GT)
#else
#define pathkey_is_descending(pathkey) ((pathkey)->pk_strategy == BTGreaterStrategyNumber)
#if PG_VERSION_NUM >= 170000
#define create_foreign_path(root, rel, rows, startup, total, pathkeys, private)                              \
	create_foreignscan_path(root, rel, NULL, rows, startup, total, pathkeys, (rel)->lateral_relids, NULL,    \
							NIL, private)
#else
#define create_foreign_path(root, rel, rows, startup, total, pathkeys, private)                              \
	create_foreignscan_path(root, rel, NULL, rows, startup, total, pathkeys, (rel)->lateral_relids, NULL,    \
							private)
#endif
#endif

#if PG_VERSION_NUM >= 170000
#define create_wait_event_set(events) CreateWaitEventSet(NULL, events)
#define extension_wait_event(name) WaitEventExtensionNew(name)
#else
#define create_wait_event_set(events) CreateWaitEventSet(TopMemoryContext, events)
#define extension_wait_event(name) PG_WAIT_EXTENSION
#endif

#include "access/htup_details.h"
#include "nodes/tidbitmap.h"
#if PG_VERSION_NUM < 180000
#define TBMPrivateIterator TBMIterator
#define tbm_begin_private_iterate tbm_begin_iterate
#define tbm_end_private_iterate tbm_end_iterate
#define begin_bitmap_scan(index, snapshot, keys) index_beginscan_bitmap(index, snapshot, keys)
#define begin_index_scan(table, index, snapshot, keys) index_beginscan(table, index, snapshot, keys, 0)
#else
#define begin_bitmap_scan(index, snapshot, keys) index_beginscan_bitmap(index, snapshot, NULL, keys)
#define begin_index_scan(table, index, snapshot, keys) index_beginscan(table, index, snapshot, NULL, keys, 0)
#endif

/* Step to a bitmap's next page.  Returns the number of its offsets: -1 if it is lossy, and 0 at the end. */
static inline int
bitmap_next_page(TBMPrivateIterator *iterator, BlockNumber *block, OffsetNumber offsets[MaxHeapTuplesPerPage])
{
#if PG_VERSION_NUM >= 180000
	TBMIterateResult page;

	if (!tbm_private_iterate(iterator, &page))
		return 0;
	*block = page.blockno;
	return page.lossy ? -1 : tbm_extract_page_tuple(&page, offsets, MaxHeapTuplesPerPage);
#else
	TBMIterateResult *page = tbm_iterate(iterator);

	if (page == NULL)
		return 0;
	*block = page->blockno;
	memcpy(offsets, page->offsets, Max(page->ntuples, 0) * sizeof(OffsetNumber));
	return page->ntuples;
#endif
}

#if PG_VERSION_NUM >= 160000
#define insert_index_tuples(target, slot, executor)                                                          \
	ExecInsertIndexTuples(target, slot, executor, false, false, NULL, NIL, false)
#else
#define insert_index_tuples(target, slot, executor)                                                          \
	ExecInsertIndexTuples(target, slot, executor, false, false, NULL, NIL)
#endif

#if PG_VERSION_NUM >= 180000
#define relation_primary_key(relation) RelationGetPrimaryKeyIndex(relation, false)
#else
#define relation_primary_key(relation) RelationGetPrimaryKeyIndex(relation)
#endif

#if PG_VERSION_NUM < 160000
/* In C23 the declared type of the walker, bool (*)(), takes no arguments. */
#include "nodes/nodeFuncs.h"
#define AS_WALKER(function) ((bool (*)())(void (*)(void))(function))
#define expression_tree_walker(node, walker, context) expression_tree_walker(node, AS_WALKER(walker), context)
#define raw_expression_tree_walker(node, walker, context)                                                    \
	raw_expression_tree_walker(node, AS_WALKER(walker), context)
#define query_tree_walker(query, walker, context, flags)                                                     \
	query_tree_walker(query, AS_WALKER(walker), context, flags)
#endif

#include "nodes/parsenodes.h"
#if PG_VERSION_NUM >= 160000
#define PERMISSION_HOOK_PARAMETERS List *range_table, List *permissions, bool report_violation
#define PERMISSION_HOOK_ARGUMENTS range_table, permissions, report_violation
#else
typedef RangeTblEntry RTEPermissionInfo;
#define PERMISSION_HOOK_PARAMETERS List *permissions, bool report_violation
#define PERMISSION_HOOK_ARGUMENTS permissions, report_violation
#endif

/* For an IndexVacuumInfo and an xl_btree_reuse_page. */
#if PG_VERSION_NUM >= 160000
#define vacuum_info_set_table(info, table) ((info)->heaprel = (table))
#define reuse_record_set_conflict(record, database, horizon)                                                 \
	((record)->locator.dbOid = (database), (record)->snapshotConflictHorizon = (horizon))
#else
#define vacuum_info_set_table(info, table) ((void) (table))
#define reuse_record_set_conflict(record, database, horizon)                                                 \
	((record)->node.dbNode = (database), (record)->latestRemovedFullXid = (horizon))
#endif

/* The record of a setting that exists.  Needs utils/guc_tables.h. */
#if PG_VERSION_NUM >= 160000
#define find_setting(name) find_option(name, false, false, ERROR)
#else
#include "utils/guc_tables.h"
static inline struct config_generic *
find_setting(const char *name)
{
	for (int i = 0; i < GetNumConfigOptions(); i++)
		if (strcmp(get_guc_variables()[i]->name, name) == 0)
			return get_guc_variables()[i];
	elog(ERROR, "unrecognized configuration parameter \"%s\"", name);
}
#endif

#define OUTBOX_NORETURN __attribute__((noreturn))

/* PG_FUNCTION_INFO_V1 for a library built with hidden visibility. */
#define OUTBOX_FUNCTION(name)                                                                                \
	extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS);                                                         \
	PG_FUNCTION_INFO_V1(name)

#endif

/*
 * standby.c
 *		The snapshots on standbys that a truncation affects.
 */
#include "postgres.h"

#include "compat.h"

#include "access/nbtxlog.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/query.h"
#include "miscadmin.h"
#include "retention/standby.h"

TransactionId
standby_get_oldest_xmin(const Outbox *outbox)
{
	Rows rows =
		storage_query(outbox, "SELECT backend_xmin FROM pg_stat_replication UNION ALL "
							  "SELECT xmin FROM pg_replication_slots WHERE active AND database IS NULL");
	TransactionId oldest = InvalidTransactionId;

	for (int64 i = 0; i < rows.count; i++)
	{
		TransactionId xmin = (TransactionId) rows_get_int32(rows, i, 0);

		if (TransactionIdIsNormal(xmin))
			oldest = TransactionIdOlder(oldest, xmin);
	}
	return oldest;
}

/* The replay of XLOG_BTREE_REUSE_PAGE resolves that conflict and touches no page. */
void
standby_log_snapshot_conflict(TransactionId horizon)
{
	FullTransactionId next_xid = ReadNextFullTransactionId();
	uint32 horizon_age = XidFromFullTransactionId(next_xid) - horizon;
	xl_btree_reuse_page record;

	if (!XLogStandbyInfoActive())
		return;
	memset(&record, 0, sizeof(record));
	reuse_record_set_conflict(&record, MyDatabaseId,
							  FullTransactionIdFromU64(U64FromFullTransactionId(next_xid) - horizon_age));
	XLogBeginInsert();
	XLogRegisterData((char *) &record, SizeOfBtreeReusePage);
	(void) XLogInsert(RM_BTREE_ID, XLOG_BTREE_REUSE_PAGE);
}

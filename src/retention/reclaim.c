/*
 * reclaim.c
 *		Frees disk space without needing any.
 *
 * TRUNCATE writes a new file for each index, and frees the old files only at commit, so it fails on a full
 * disk.  This makes space for it as VACUUM does: it deletes the index entries of the table's last blocks, and
 * then shortens the file.  The table is consistent after each step.  heap_truncate() is no alternative, since
 * a crash in it leaves an index without a metapage.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xlog.h"
#include "catalog/storage.h"
#include "retention/reclaim.h"
#include "storage/bufmgr.h"
#include "storage/freespace.h"
#include "utils/rel.h"

/* Far more than TRUNCATE needs.  It also bounds the WAL, which may be on the same disk. */
#define TAIL_BLOCKS (4 * 1024 * 1024 / BLCKSZ)

static bool
is_in_tail(ItemPointer tid, void *kept_block_count)
{
	return ItemPointerGetBlockNumber(tid) >= *(BlockNumber *) kept_block_count;
}

static void
delete_index_entries(Relation table, Oid index, BlockNumber kept_block_count)
{
	IndexVacuumInfo info = {
		.index = index_open(index, NoLock), .estimated_count = true, .message_level = DEBUG2};

	vacuum_info_set_table(&info, table);
	if (info.index->rd_index->indisready)
		index_bulk_delete(&info, NULL, is_in_tail, &kept_block_count);
	index_close(info.index, NoLock);
}

/*
 * The next pass over the index adds the pages that this one has deleted to its free space map.  By then other
 * sessions may have taken the freed space, so the map is extended now.
 */
static void
extend_free_space_map(Oid index_relid)
{
	Relation index = index_open(index_relid, NoLock);
	BlockNumber last_block = RelationGetNumberOfBlocks(index) - 1;

	RecordPageWithFreeSpace(index, last_block, GetRecordedFreeSpace(index, last_block));
	index_close(index, NoLock);
}

void
reclaim_table_tail(Oid relid)
{
	Relation table = table_open(relid, NoLock);
	BlockNumber block_count = RelationGetNumberOfBlocks(table);
	BlockNumber kept_block_count = block_count - Min(block_count, TAIL_BLOCKS);
	List *indexes = RelationGetIndexList(table);

	if (block_count > 0)
	{
		for (int i = 0; i < list_length(indexes); i++)
			delete_index_entries(table, list_nth_oid(indexes, i), kept_block_count);

		/* Or a crash could leave index entries for blocks that no longer exist. */
		XLogFlush(XactLastRecEnd);
		RelationTruncate(table, kept_block_count);
		for (int i = 0; kept_block_count > 0 && i < list_length(indexes); i++)
			extend_free_space_map(list_nth_oid(indexes, i));
	}
	if (kept_block_count == 0 && OidIsValid(table->rd_rel->reltoastrelid))
		reclaim_table_tail(table->rd_rel->reltoastrelid);
	table_close(table, NoLock);
}

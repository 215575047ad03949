/*
 * durability.c
 *		Waits, without blocking, until a commit would survive a crash or a failover.
 *
 * That a commit is visible proves neither: its transaction may have used synchronous_commit = off or local,
 * or cancelled its wait.  SyncRepWaitForLSN() would block the relay, and returns on a cancel as on success.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xlog.h"
#include "relay/durability.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/lwlock.h"

#define MAX_POLL_INTERVAL MILLISECONDS(100)

static bool last_result;

static bool
is_confirmed_by_standbys(XLogRecPtr lsn)
{
	SyncRepStandbyData *standbys;
	bool confirmed;
	int standby_count;
	int confirmed_count = 0;

	if (max_wal_senders == 0 || SyncRepConfig == NULL)
		return true;

	LWLockAcquire(SyncRepLock, LW_SHARED);
	confirmed = WalSndCtl->lsn[SYNC_REP_WAIT_FLUSH] >= lsn;
	LWLockRelease(SyncRepLock);
	if (confirmed)
		return true;

	/* That LSN advances only with a reply, which a standby that has just caught up may not send soon. */
	standby_count = SyncRepGetCandidateStandbys(&standbys);
	for (int i = 0; i < standby_count; i++)
		confirmed_count += standbys[i].flush >= lsn;
	return confirmed_count >= SyncRepConfig->num_sync;
}

bool
durability_poll(DurabilityWait *wait, EventLoop *loop, XLogRecPtr lsn)
{
	XLogFlush(lsn);
	last_result = is_confirmed_by_standbys(lsn);
	if (last_result)
	{
		wait->started_at = 0;
		return true;
	}
	if (wait->started_at == 0)
		wait->started_at = monotonic_clock_read(); /* loop->now is from before the flush */
	event_loop_wake_after(loop, 1 + Min(Max(loop->now - wait->started_at, 0) / 8, MAX_POLL_INTERVAL));
	return false;
}

bool
durability_get_last_result(void)
{
	return last_result;
}

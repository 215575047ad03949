/*
 * shared.h
 *		Each outbox's entry in shared memory.
 *
 * Entries are a cache: one is created on first use, and removed once its table or database is found to be
 * dropped.  A pointer to one is valid while the process has a lock on the outbox, or is its relay.
 */
#ifndef OUTBOX_SHMEM_SHARED_H
#define OUTBOX_SHMEM_SHARED_H

#include "access/xlogdefs.h"
#include "catalog/outbox.h"
#include "lib/ilist.h"
#include "shmem/report.h"
#include "storage/dsm.h"
#include "storage/latch.h"
#include "storage/spin.h"

/* The position counter and the positions in flight.  storage/watermark.c describes the protocol. */
typedef struct LogState
{
	uint64 loaded_generation; /* the generation at which the storage was last read; 0 if never */
	bool copied;			  /* OutboxState.copied at loaded_generation */

	Position next_position;
	Position first_issued;		  /* since the server started */
	int64 ordinal;				  /* counts the positions issued */
	TimestampTz unmeasured_since; /* time of the first event after the last reported backlog, or 0 */
	int64 skew;					  /* the most that an issued position has been ahead of the clock */

	int segment;					/* the one that receives new rows */
	Position segment_end[SEGMENTS]; /* an upper bound of the positions in each segment */

	dlist_head in_flight;  /* of PositionReservation, in order of position */
	XLogRecPtr commit_lsn; /* of the latest commit that wrote events */

	/* commit_lsn does not cover positions below this one (prepared, or written before startup). */
	Position unrecorded_below;
} LogState;

/* The order in which scheduled events enter the log. */
typedef struct ScheduledKey
{
	TimestampTz deliver_at;
	int64 sequence;
} ScheduledKey;

/* Where scheduled events may be in their table.  relay/releaser.c describes the protocol. */
typedef struct ReleaseState
{
	int64 next_sequence;	/* 0 until the first is reserved */
	uint64 generation;		/* at which "lowest" was reset; 0 if never */
	ScheduledKey lowest;	/* no row is below both this and "committed" */
	ScheduledKey committed; /* the lowest key that was committed or prepared since the last scan began */
} ReleaseState;

/* Decides when a relay runs. */
typedef struct RelaySchedule
{
	int pid; /* 0 if no relay is running */
	Latch *latch;
	TimestampTz started_at;

	bool pending;			   /* there is a commit or a change that no relay has processed */
	TimestampTz pending_since; /* set by the launcher; 0 unless a relay is due but not running */
	bool listening;			   /* set the relay's latch when "pending" is set */
	bool suspended;			   /* commits need no relay until the generation changes */
	bool idle;				   /* the relay has no unread or unacknowledged events */
	bool unauthorized;		   /* the relay stopped because the outbox's owner may not use the cluster */
	bool dead_letters_changed; /* by a command, since the relay last looked */
	bool journal_requested;	   /* outbox_wait() is waiting */
	TimestampTz next_start_at; /* when a relay is due even without "pending", or 0 */
	TimestampTz release_at;	   /* when the next scheduled event may be due, or DT_NOEND */

	bool exit_requested;
	bool dropped;		/* the outbox no longer exists, so the entry is to be removed once it has no relay */
	bool start_blocked; /* a command needs its database free of connections */
	bool no_slot;		/* a relay is due, but no worker slot is free */
	int failures;		/* consecutive relays that exited with an error */
	int unfinished_drains; /* consecutive relays that exited with events in flight */
	TimestampTz not_before;

	Position issued_at_exit;	/* LogState.next_position when the last relay ended */
	bool has_unrecorded_sends;	/* a relay has sent events that the journal could not mark as in doubt */
	bool has_inherited_journal; /* its last entry may be from a server that has sent more since */

	/* Exactly-once delivery. */
	bool owns_cursor;		/* this server has written the broker's cursor since it started */
	int64 required_resumes; /* nothing is sent while OutboxState.resumes is below this; 0 if not halted */
} RelaySchedule;

/* Keeps the relay away from events that a transaction rewrites; see rewrite_lock.h. */
typedef struct RewriteLock
{
	int pid;		/* of the holder; 0 if there is none */
	Position first; /* of the locked part of the log; LAST_POSITION if no part is locked */
	TimestampTz acquired_at;
	uint64 request_count;
	uint64 confirmed_count;
	XLogRecPtr commit_lsn; /* of the latest holder that has committed */
} RewriteLock;

/* How far the removal of an expired segment has got.  Zeroed at its truncation. */
typedef struct SegmentExpiry
{
	bool copying;				  /* some have been copied */
	TimestampTz released_at;	  /* when none was first found waiting in its runs; or 0 */
	TransactionId released_xid;	  /* the latest that was assigned by then */
	TimestampTz reclaimed_newest; /* SegmentSpan.newest before its tail was removed; or 0 */

	/* No topic up to this name waits in its runs, as found when its last position was scanned_last. */
	char passed_topic[MAX_TOPIC_LENGTH + 1];
	Position scanned_last;
} SegmentExpiry;

/* The state of retention.c that outlives a relay. */
typedef struct RetentionState
{
	uint64 generation; /* at the last call */
	bool disk_full;	   /* a relay's write has failed for lack of space since the last complete call */

	TimestampTz locked_since;  /* an expired segment has been locked since then; or 0 */
	TimestampTz standby_since; /* a standby has been behind standby_horizon since then; or 0 */
	TransactionId standby_horizon;

	TimestampTz sweep_started_at; /* of the latest pass over the parked events */
	int64 sweep_sequence;		  /* the journal's sequence at that time */
	Position sweep_next;		  /* where that pass continues; 0 if it has ended */
	int64 sweep_bytes;			  /* size of the rows that it has kept */
	bool sweep_again;			  /* more rows can expire even if the journal does not advance */
	SegmentExpiry segments[SEGMENTS];
} RetentionState;

/* What relay/transaction_limit.c has learned from broker transactions that failed.  It outlives a relay. */
typedef struct TransactionBackoff
{
	int64 max_events; /* for one broker transaction; 0 if there is no such limit */

	/* The database transaction that last failed in a broker transaction of its own. */
	TimestampTz failed_created_at;
	int failure_count;
} TransactionBackoff;

/* The state of the worker that fills the archive. */
typedef struct ArchiverState
{
	int pid;	  /* 0 if none is running */
	int failures; /* consecutive */
	TimestampTz not_before;
	TimestampTz no_slot_since; /* or 0 */
	ErrorInfo last_error;
} ArchiverState;

/* The size that size.c last measured, plus the bytes written since. */
typedef struct SizeEstimate
{
	int64 bytes;
	TimestampTz measured_at;
} SizeEstimate;

/*
 * Locking rules:
 *
 * 1. One LWLock protects the table of entries: shared to look up or visit, exclusive to insert or remove.
 *	  "key" never changes.
 * 2. "mutex" protects generation, log, release, schedule and rewrite.  They share it so that a commit
 *    releases its positions and notifies the relay in one step, and so that the watermark is read together
 *    with the generation.
 * 3. "report_mutex" protects report, archiver and size, whose copying must not delay commits.
 * 4. Only code in shmem/ takes these spinlocks.  It may hold the LWLock, but never both spinlocks, and it
 *	  sets a latch only after releasing them.  Other code calls the accessors in this file, log_state.h,
 *	  release_state.h, rewrite_lock.h, schedule.h and archiver_state.h.
 * 5. A relay sets schedule.pid only under the LWLock, and no other process removes an entry that has a pid.
 *	  Once the relay has cleared it, the entry can be removed at any time.
 * 6. Only the relay uses "retention", "backoffs" and "handover", without a lock.  Emitters read log.segment
 *	  and log.copied without one; the reservation reads both again under "mutex".
 */
typedef struct OutboxShared
{
	OutboxKey key;

	slock_t mutex;
	uint64 generation; /* incremented whenever settings or state may have changed */
	LogState log;
	ReleaseState release;
	RelaySchedule schedule;
	RewriteLock rewrite;

	slock_t report_mutex;
	RelayReport report;
	ArchiverState archiver;
	SizeEstimate size;

	RetentionState retention;
	TransactionBackoff backoffs[2]; /* by StreamKind */
	dsm_handle handover;			/* see handover.h */
} OutboxShared;

/* For _PG_init(). */
extern void shared_install_hooks(void);

/* The entry of an outbox that the caller has locked.  ERROR if the table of entries is full. */
extern OutboxShared *shared_get(Oid relid);

/* NULL if there is none.  The caller has the outbox locked. */
extern OutboxShared *shared_find(Oid relid);

/*
 * Calls the function on each entry of a database, or of all for InvalidOid.  It must not call into this file.
 */
extern void shared_visit(Oid database, void (*visitor)(OutboxShared *shared, void *arg), void *arg);

/* The same for one entry, if it exists. */
extern void shared_visit_one(OutboxKey key, void (*visitor)(OutboxShared *shared, void *arg), void *arg);

/* Remove the entry of a dropped outbox.  Does nothing while it has a relay other than the caller. */
extern void shared_remove(OutboxKey key);

/*
 * When this transaction commits, make the relay of an outbox read its settings, state and storage again.
 * InvalidOid stands for every outbox of the database.  The transaction can no longer be prepared.
 */
extern void shared_announce_change(Oid relid);

/* The same for a change to the states of parked rows, which does not interrupt the relay's other work. */
extern void shared_announce_dead_letter_change(Oid relid);

/*
 * When this transaction commits, make the relays of all databases check their owners' privileges.  If it is
 * prepared instead, the caller must announce the change again at COMMIT PREPARED.
 */
extern void shared_announce_role_change(void);

/* Make the relay read its settings, state and storage again now. */
extern void shared_raise_generation(OutboxShared *shared);

/* Wake the relay, or have one started.  Cannot fail. */
extern void shared_wake(OutboxShared *shared);

/* For code in shmem/ that holds the mutex.  Returns the latch to set after releasing it, or NULL. */
extern Latch *shared_mark_pending(OutboxShared *shared);

extern void shared_read_report(OutboxShared *shared, RelayReport *report);
extern void shared_write_report(OutboxShared *shared, const RelayReport *report);

extern SizeEstimate shared_read_size(OutboxShared *shared);
extern void shared_write_size(OutboxShared *shared, SizeEstimate size);
extern void shared_add_size(OutboxShared *shared, int64 bytes);

extern void shared_set_launcher(Latch *latch);
extern bool shared_has_launcher(void);
extern void shared_wake_launcher(void);

/* A worker that runs once in a database reports its success with this. */
extern void shared_set_visited_database(Oid database);
extern Oid shared_get_visited_database(void);

/* A random number that identifies this run of this server. */
extern uint64 shared_get_instance_id(void);

#endif

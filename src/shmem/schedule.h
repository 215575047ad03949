/*
 * schedule.h
 *		Accessors for an outbox's RelaySchedule.  Each takes and releases the entry's mutex.
 */
#ifndef OUTBOX_SHMEM_SCHEDULE_H
#define OUTBOX_SHMEM_SCHEDULE_H

#include "shmem/shared.h"

/* What other processes have asked of a running relay. */
typedef struct RelayRequests
{
	uint64 generation;
	bool exit;
	bool write_journal;
	bool apply_changes; /* RelaySchedule.dead_letters_changed, which stays set */
	TimestampTz release_at;
	RewriteLock rewrite;
} RelayRequests;

/* What relays that have ended may have sent, beyond what the journal says. */
typedef struct EarlierSends
{
	Position last;			 /* they sent nothing above it */
	bool are_unrecorded;	 /* it may have been any event up to there */
	bool may_include_cursor; /* or any such event of the cursor */
} EarlierSends;

extern RelaySchedule schedule_read(OutboxShared *shared);

/* The LogState must be loaded. */
extern EarlierSends schedule_get_earlier_sends(OutboxShared *shared);

/* For backends. */

/* Ask the relay to write the journal soon, and wake it unless it is suspended. */
extern void schedule_request_journal(OutboxShared *shared);

/* Ask the relay to exit, and let no other start.  Returns true if one is still running. */
extern bool schedule_block_start(OutboxShared *shared);
extern void schedule_unblock_start(OutboxShared *shared, TimestampTz not_before);

/* For the launcher. */

/* When a relay is due even without a commit; DT_NOEND if never. */
extern TimestampTz schedule_get_start_time(const RelaySchedule *schedule, TimestampTz now);

/* Set pending_since if a relay is due but not running, or else clear it.  Returns the updated schedule. */
extern RelaySchedule schedule_update_pending_since(OutboxShared *shared, TimestampTz now);
extern void schedule_mark_no_slot(OutboxShared *shared);
extern void schedule_request_exit(OutboxShared *shared);

/* For the relay. */

/* Become the entry's relay.  False if it has one or start_blocked is set.  Call it in shared_visit_one(). */
extern bool schedule_try_attach(OutboxShared *shared);

/*
 * These three give up the entry, after which the caller must not use it.  "generation" is the one that the
 * relay has acted on; if it is not the current one, or dead_letters_changed is set, the first has another
 * relay started, and the second does nothing and returns false.  The third is for any exit that the relay's
 * loop did not choose.
 */
extern void schedule_detach(OutboxShared *shared, uint64 generation, bool has_work,
							TimestampTz next_start_at);
extern bool schedule_try_detach_suspended(OutboxShared *shared, uint64 generation, TimestampTz next_start_at);
extern void schedule_detach_for_restart(OutboxShared *shared, bool failed, TimestampTz not_before);

/* Clears journal_requested. */
extern RelayRequests schedule_pop_requests(OutboxShared *shared);

/* Returns dead_letters_changed, and clears it. */
extern bool schedule_pop_dead_letter_change(OutboxShared *shared);

/* Returns "pending", and clears it and "listening". */
extern bool schedule_pop_pending(OutboxShared *shared);

/* Have the relay's latch set when "pending" is.  False if "pending" is set already. */
extern bool schedule_listen(OutboxShared *shared);

extern void schedule_record_drain(OutboxShared *shared, bool finished);
extern void schedule_set_idle(OutboxShared *shared, bool idle);
extern void schedule_set_unauthorized(OutboxShared *shared, bool unauthorized);
extern void schedule_mark_unrecorded_sends(OutboxShared *shared);

/* A committed journal entry now covers the EarlierSends. */
extern void schedule_clear_unrecorded_sends(OutboxShared *shared);

extern void schedule_set_owns_cursor(OutboxShared *shared, bool owns_cursor);

/* Set required_resumes, and give up the ownership of the broker's cursor. */
extern void schedule_halt(OutboxShared *shared, int64 required_resumes);
extern void schedule_clear_halt(OutboxShared *shared);

#endif

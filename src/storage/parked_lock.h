/*
 * parked_lock.h
 *		The locks that serialize changes to parked events.
 *
 * They are held to the end of the transaction.  Backends wait for them; the relay only tries.
 */
#ifndef OUTBOX_STORAGE_PARKED_LOCK_H
#define OUTBOX_STORAGE_PARKED_LOCK_H

#include "catalog/outbox.h"

/*
 * For a command that changes dead letters; the relay never takes it.  An UPDATE that had waited for another
 * command would keep a lock on the rows that are no longer dead letters, and the relay would wait for that.
 */
extern void parked_lock_dead_letters(const Outbox *outbox);

/* The same lock, shared: no other transaction cancels or erases events while it is held. */
extern void parked_lock_out_changes(const Outbox *outbox);

/* For changes to other events, so that the relay never waits for a row lock.  The first takes that lock too.
 */
extern void parked_lock(const Outbox *outbox);
extern bool parked_try_lock(Oid relid);

/*
 * For changing a topic's progress.  A backend takes that lock and the topic's own; for the relay either is
 * enough.  So an open outbox_erase(), or an outbox_skip() of most other topics, delays no record of a
 * delivery.
 */
extern void parked_lock_topic(const Outbox *outbox, Bytes topic);
extern void parked_lock_all_topics(const Outbox *outbox);
extern bool parked_try_lock_topic(const Outbox *outbox, Bytes topic);

#endif

/*
 * parked_keys.h
 *		The parked rows that block the later events of their topic and key.
 *
 * A key's chain is its rows that are dead, retrying, discarding or blocked, in order of position.  An event
 * may be sent only together with or after all earlier rows of its chain.  So a key stays blocked until the
 * last of them is delivered, while the topic's other keys flow.
 *
 * Blocked rows become retrying in bounded steps: whoever takes rows out of a chain releases some that follow,
 * whose delivery releases the next.  A chain begins with a blocked row only if outbox_retry() has moved its
 * first one to another topic, and the relay then finds it by a sweep.
 */
#ifndef OUTBOX_STORAGE_PARKED_KEYS_H
#define OUTBOX_STORAGE_PARKED_KEYS_H

#include "storage/parked_rows.h"

/* Set "blocked" in those events that follow a row of their chain that is not among them.  All have a key. */
extern void parked_keys_find_blocked(const Outbox *outbox, ParkedEvent **events, int count);

/*
 * Find the blocked rows of these keys that no dead or discarding row precedes, among the first two rows of a
 * chain for each time that its key occurs.  Sets *rows to them, and returns their number.
 */
extern int parked_keys_find_releasable(const Outbox *outbox, const ParkedKey *keys, int count,
									   ParkedKey **rows);

extern PositionSet *parked_keys_get_positions(const ParkedKey *rows, int count);

#endif

/*
 * claim.h
 *		Idempotent consumers.
 */
#ifndef OUTBOX_COMMANDS_CLAIM_H
#define OUTBOX_COMMANDS_CLAIM_H

/* Define outbox.claim_retention.  Called whenever the library is loaded, preloaded or not. */
extern void claim_define_settings(void);

#endif

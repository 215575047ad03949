/*
 * statement_check.h
 *		Refuses statements in which an emit would not run exactly once for each resulting row.
 */
#ifndef OUTBOX_EMIT_STATEMENT_CHECK_H
#define OUTBOX_EMIT_STATEMENT_CHECK_H

extern void statement_check_install_hook(void);

#endif

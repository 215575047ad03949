/*
 * session.h
 *		Sessions whose inserts into attached tables are not new events.
 */
#ifndef OUTBOX_ATTACH_SESSION_H
#define OUTBOX_ATTACH_SESSION_H

extern void session_define_settings(void);

/* True if the session has the settings that every script of pg_dump begins with.  Any user can set them. */
extern bool session_runs_dump_script(void);

/* True if a superuser runs such a script, even after SET SESSION AUTHORIZATION. */
extern bool session_is_superuser_restore(void);

/* True if the row that fires the current trigger comes directly from such a script. */
extern bool session_loads_dumped_row(void);

/*
 * True if the session is pg_restore or has outbox.rows_already_sent on, and its user owns the attached table.
 * ERROR if that setting is on for another user.
 */
extern bool session_inserts_sent_rows(Oid relid);

/* True if the row that fires the current trigger comes from a publisher. */
extern bool session_applies_replicated_row(void);

#endif

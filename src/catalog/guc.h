/*
 * guc.h
 *		The extension's server settings.
 */
#ifndef OUTBOX_CATALOG_GUC_H
#define OUTBOX_CATALOG_GUC_H

extern bool outbox_publish;
extern int outbox_max_outboxes;
extern int outbox_max_topics;
extern int outbox_min_rotation_age; /* these two in milliseconds */
extern int outbox_max_standby_delay;

/* outbox.default_table, parsed.  The schema is empty if it names none. */
typedef struct TableName
{
	NameData schema;
	NameData table;
} TableName;

/* Inside a SECURITY DEFINER function, the value that its caller set does not count. */
extern const TableName *guc_get_default_table(void);
extern bool guc_is_default_table_ignored(void);

/* True if the library was loaded through shared_preload_libraries. */
extern bool outbox_preloaded;

extern void guc_define_settings(void);

#define PRELOAD_MESSAGE "outbox was not loaded at server start"
#define PRELOAD_HINT "Add outbox to \"shared_preload_libraries\" and restart the server."

/* ERROR, with a hint, unless preloaded. */
extern void guc_require_preload(void);

#endif

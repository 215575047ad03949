/*
 * outbox.c
 *		The library's entry point.
 */
#include "postgres.h"

#include "compat.h"

#include "attach/access_hook.h"
#include "attach/names.h"
#include "attach/replace.h"
#include "attach/session.h"
#include "catalog/definer.h"
#include "catalog/guc.h"
#include "commands/claim.h"
#include "commands/cluster_guard.h"
#include "commands/ddl.h"
#include "commands/private_guard.h"
#include "commands/subscriber.h"
#include "emit/buffer.h"
#include "emit/statement_check.h"
#include "emit/trace.h"
#include "shmem/shared.h"
#include "storage/watermark.h"
#include "utils/guc.h"
#include "worker/eviction.h"
#include "worker/launcher.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	guc_define_settings();
	claim_define_settings();
	trace_define_settings();
	session_define_settings();
	cluster_guard_init();
	names_register_label_provider();

	/* Without the preload the library still serves dumps, restores, validation and claims. */
	if (!outbox_preloaded)
		return;
	MarkGUCPrefixReserved("outbox");
	definer_install_hook();
	shared_install_hooks();
	watermark_install_hooks();
	buffer_install_hooks();
	statement_check_install_hook();
	ddl_install_hooks();
	access_install_hooks();

	/* Transaction callbacks run in reverse order, so this one precedes the write of the buffered events. */
	replace_install_hooks();

	private_guard_install_hooks();
	subscriber_install_hooks();
	eviction_install_hooks();
	launcher_register();
}

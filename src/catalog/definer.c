/*
 * definer.c
 *		Keeps a caller's settings from steering a SECURITY DEFINER function.
 *
 * PostgreSQL records which role set each setting.  It applies a function's SET clause after switching to the
 * function's owner, so that counts as the owner's choice, as does a SET in the function's body.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/definer.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/guc_tables.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

static fmgr_hook_type next_hook;
static bool hook_installed;

/* The number of SECURITY DEFINER functions that are executing. */
static int definer_depth;

static bool
is_security_definer(Oid function)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	bool is_definer;

	/* A function can be dropped while a query uses it. */
	if (!HeapTupleIsValid(tuple))
		return true;
	is_definer = ((Form_pg_proc) GETSTRUCT(tuple))->prosecdef;
	ReleaseSysCache(tuple);
	return is_definer;
}

/*
 * PostgreSQL calls this around each function that is SECURITY DEFINER or has a SET clause.  Only the start of
 * a call can read the catalogs, so there is an entry for every call, which says whether it counts.
 */
static void
track_function_call(FmgrHookEventType event, FmgrInfo *function, Datum *arg)
{
	static List *calls;

	if (next_hook)
		next_hook(event, function, arg);
	if (event == FHET_START)
	{
		bool is_definer = is_security_definer(function->fn_oid);
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		calls = lappend_int(calls, is_definer);
		MemoryContextSwitchTo(caller);
		definer_depth += is_definer;
	}
	else if (calls != NIL)
	{
		definer_depth -= llast_int(calls);
		calls = list_delete_last(calls);
	}
}

void
definer_install_hook(void)
{
	next_hook = fmgr_hook;
	fmgr_hook = track_function_call;
	hook_installed = true;
}

/*
 * A foreign key's action also runs as another role, but the triggers that it fires expect the session's
 * settings.  Without the preload the two cannot be told apart, since the library may be loaded inside the
 * call.
 */
static bool
is_in_definer_function(void)
{
	return InLocalUserIdChange() && (definer_depth > 0 || !hook_installed);
}

bool
definer_is_set_by_caller(UserSetting *setting)
{
	GucSource source;

	if (likely(!is_in_definer_function()))
		return false;
	if (setting->record == NULL)
		setting->record = find_setting(setting->name);

	/* A role can set its own defaults and connection options, so those count as the session's. */
	source = setting->record->source;
	if (source <= PGC_S_DATABASE || source == PGC_S_OVERRIDE)
		return false;
	return !has_privs_of_role(source == PGC_S_SESSION ? setting->record->srole : GetSessionUserId(),
							  GetUserId());
}

/* Only a check hook sees a value that another source overrides. */
bool
definer_accept_server_source(UserSetting *setting, GucSource source)
{
	bool removed_from_file = source == PGC_S_DEFAULT && setting->server_source == PGC_S_FILE;

	if (source > PGC_S_DATABASE || (source < setting->server_source && !removed_from_file))
		return false;
	setting->server_source = source;
	return true;
}

/*
 * roles.c
 *		Tells relays of statements that can change whether an outbox's owner may use its cluster.
 *
 * Roles belong to the whole server, so this works in every database, with or without the extension.
 */
#include "postgres.h"

#include "compat.h"

#include "commands/roles.h"
#include "shmem/shared.h"
#include "tcop/utility.h"
#include "utils/inval.h"
#include "utils/syscache.h"

static ProcessUtility_hook_type next_hook;

/* Of the catalogs that decide the privilege.  A database's owner is a member of pg_database_owner. */
static const int privilege_caches[] = {AUTHOID, AUTHMEMROLEMEM, DATABASEOID, FOREIGNSERVEROID};
static uint64 invalidation_count;

static void
count_invalidation(Datum arg, int cache_id, uint32 hash)
{
	invalidation_count++;
}

static bool
can_change_privileges(const Node *statement)
{
	switch (nodeTag(statement))
	{
		case T_CreateRoleStmt:
		case T_AlterRoleStmt:
		case T_DropRoleStmt:
		case T_GrantRoleStmt:
		case T_ReassignOwnedStmt:
		case T_DropOwnedStmt:
			return true;
		case T_AlterOwnerStmt:
			return ((const AlterOwnerStmt *) statement)->objectType == OBJECT_DATABASE;
		default:
			return false;
	}
}

static bool
is_commit_prepared(const Node *statement)
{
	return IsA(statement, TransactionStmt) &&
		   ((const TransactionStmt *) statement)->kind == TRANS_STMT_COMMIT_PREPARED;
}

static void
process_utility(PlannedStmt *statement, const char *text, bool read_only_tree, ProcessUtilityContext context,
				ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *destination,
				QueryCompletion *completion)
{
	bool commits_prepared = is_commit_prepared(statement->utilityStmt);
	uint64 previous_count = invalidation_count;

	if (can_change_privileges(statement->utilityStmt))
		shared_announce_role_change();
	next_hook(statement, text, read_only_tree, context, parameters, environment, destination, completion);

	/* Only its invalidations show what a prepared transaction has changed. */
	if (commits_prepared)
	{
		AcceptInvalidationMessages();
		if (invalidation_count != previous_count)
			shared_announce_role_change();
	}
}

void
roles_install_hooks(void)
{
	for (size_t i = 0; i < lengthof(privilege_caches); i++)
		CacheRegisterSyscacheCallback(privilege_caches[i], count_invalidation, 0);
	next_hook = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = process_utility;
}

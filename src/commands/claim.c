/*
 * claim.c
 *		outbox_claim(), with which a consumer applies each event once.
 *
 * A claim is a row, inserted in the consumer's transaction.  The primary key does the rest: a second consumer
 * with the same id waits for the first, and wins only if that one rolls back.
 *
 * Each row carries its own time of expiry, so a session's outbox.claim_retention affects no claims but those
 * that it makes, and anyone may set it.  Each new claim removes some expired ones, whoever made them.
 * That is done below SQL, where it can neither wait nor cause a serialization failure for the consumer.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "tcop/utility.h"
#include "util/duration.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "catalog/definer.h"
#include "catalog/private_table.h"
#include "commands/claim.h"
#include "emit/convert.h"

/* Together well below the size of an index entry. */
#define MAX_NAME_SIZE 1000

#define REMOVALS_PER_CLAIM 100
#define RESCAN_INTERVAL_MS (60 * 1000)

typedef enum ClaimColumn
{
	CLAIM_ROLE,
	CLAIM_CONSUMER,
	CLAIM_ID,
	CLAIM_EXPIRES_AT,
	CLAIM_COLUMNS
} ClaimColumn;

static char *retention_text;
static UserSetting retention_setting = {"outbox.claim_retention"};
static int64 retention_micros;
static int64 server_retention_micros;

/* Returns 0 unless the text is a positive duration.  What a sign applies to depends on IntervalStyle. */
static int64
parse_retention(const char *text)
{
	int64 micros;

	if (strchr(text, '-') != NULL || !duration_parse(text, &micros))
		return 0;
	return micros <= MAX_DURATION_MICROS ? micros : 0;
}

static bool
check_retention(char **value, void **extra, GucSource source)
{
	int64 micros = parse_retention(*value);

	if (micros > 0)
	{
		if (definer_accept_server_source(&retention_setting, source))
			server_retention_micros = micros;
		*extra = guc_malloc(LOG, sizeof(micros));
		if (*extra)
			*(int64 *) *extra = micros;
		return *extra != NULL;
	}
	GUC_check_errhint("Give a positive interval of at most %d years, such as \"7 days\" or \"24h\".",
					  MAX_DURATION_YEARS);
	return false;
}

static void
assign_retention(const char *value, void *extra)
{
	retention_micros = *(int64 *) extra;
}

/* A caller must not make a SECURITY DEFINER function's claims expire early. */
static int64
get_retention(void)
{
	if (definer_is_set_by_caller(&retention_setting))
		return Max(retention_micros, server_retention_micros);
	return retention_micros;
}

void
claim_define_settings(void)
{
	DefineCustomStringVariable(
		"outbox.claim_retention", "Sets how long the claims that a session makes are kept.", NULL,
		&retention_text, "7 days", PGC_USERSET, 0, check_retention, assign_retention, NULL);
}

static void
check_argument(const char *name, Bytes value)
{
	if (value.len == 0)
		ereport(
			ERROR,
			errcode(value.data == NULL ? ERRCODE_NULL_VALUE_NOT_ALLOWED : ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("a claim's %s must not be %s", name, value.data == NULL ? "null" : "empty"),
			errhint("Pass a name for the consumer, and the record's header \"id\"."));
	if (value.len > MAX_NAME_SIZE)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("a claim's %s is too long", name),
				errdetail("It has %d bytes, and the limit is %d.", value.len, MAX_NAME_SIZE),
				errhint("Pass a hash of it, such as sha256() gives."));
}

/* The statement names no operator or function, so the caller's search_path cannot affect it. */
static bool
insert_claim(Relation claims, Datum *values)
{
	static SPIPlanPtr kept_plan;
	Oid caller;
	int security_context;
	int guc_level = NewGUCNestLevel();
	bool inserted;

	private_table_suppress_triggers(claims);
	GetUserIdAndSecContext(&caller, &security_context);
	SetUserIdAndSecContext(claims->rd_rel->relowner,
						   security_context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	SPI_connect();

	if (kept_plan == NULL)
	{
		Oid types[CLAIM_COLUMNS] = {NAMEOID, TEXTOID, BYTEAOID, TIMESTAMPTZOID};
		SPIPlanPtr plan =
			SPI_prepare("INSERT INTO outbox_private.claims VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
						CLAIM_COLUMNS, types);

		if (plan == NULL || SPI_keepplan(plan) != 0)
			elog(ERROR, "could not prepare to insert claims");
		kept_plan = plan;
	}
	if (SPI_execute_plan(kept_plan, values, NULL, false, 0) != SPI_OK_INSERT)
		elog(ERROR, "could not insert a claim");
	inserted = SPI_processed == 1;

	SPI_finish();
	AtEOXact_GUC(false, guc_level);
	SetUserIdAndSecContext(caller, security_context);
	return inserted;
}

/*
 * Remove the first few claims that the keys find in an index, as far as they expired before this transaction
 * began.  Those that someone else is removing are left to them.  Returns the last one's expiry, or 0 if none.
 */
static TimestampTz
remove_expired(Relation claims, const char *index_name, ScanKey keys, int nkeys)
{
	Relation index = index_open(get_relname_relid(index_name, RelationGetNamespace(claims)), AccessShareLock);
	SysScanDesc scan = systable_beginscan_ordered(claims, index, SnapshotSelf, nkeys, keys);
	TimestampTz last = 0;

	for (int i = 0; i < REMOVALS_PER_CLAIM; i++)
	{
		HeapTuple row = systable_getnext_ordered(scan, ForwardScanDirection);
		TM_FailureData failure;
		TimestampTz expires_at;
		bool isnull;

		if (row == NULL)
			break;
		expires_at =
			DatumGetTimestampTz(heap_getattr(row, CLAIM_EXPIRES_AT + 1, RelationGetDescr(claims), &isnull));
		if (expires_at >= GetCurrentTransactionStartTimestamp())
			break;
		(void) table_tuple_delete(claims, &row->t_self, GetCurrentCommandId(true), SnapshotSelf,
								  InvalidSnapshot, false, &failure, false);
		last = expires_at;
	}

	systable_endscan_ordered(scan);
	index_close(index, AccessShareLock);
	return last;
}

/* An expired claim counts for nothing, whether or not a sweep has come to it. */
static bool
remove_if_expired(Relation claims, const Datum *values)
{
	static const RegProcedure equals[] = {
		[CLAIM_ROLE] = F_NAMEEQ, [CLAIM_CONSUMER] = F_TEXTEQ, [CLAIM_ID] = F_BYTEAEQ};
	ScanKeyData keys[lengthof(equals)];

	for (size_t i = 0; i < lengthof(keys); i++)
		ScanKeyInit(&keys[i], (AttrNumber) (i + 1), BTEqualStrategyNumber, equals[i], values[i]);
	return remove_expired(claims, "claims_pkey", keys, lengthof(keys)) != 0;
}

/*
 * Until the next vacuum the index starts with the entries of removed claims, so a sweep goes on from where
 * the last one stopped.  Now and then it starts over, for the removals that were rolled back.
 */
static void
remove_oldest_expired(Relation claims)
{
	static TimestampTz started_at;
	static TimestampTz reached;
	TimestampTz now = GetCurrentTransactionStartTimestamp();
	TimestampTz last;
	ScanKeyData key;

	if (TimestampDifferenceExceeds(started_at, now, RESCAN_INTERVAL_MS))
	{
		started_at = now;
		TIMESTAMP_NOBEGIN(reached);
	}
	ScanKeyInit(&key, CLAIM_EXPIRES_AT + 1, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE,
				TimestampTzGetDatum(reached));
	last = remove_expired(claims, "claims_expiry", &key, 1);
	reached = last != 0 ? last : now;
}

static Bytes
get_id_argument(FunctionCallInfo fcinfo)
{
	bool binary;

	return convert_key(PG_GETARG_DATUM(1), get_fn_expr_argtype(fcinfo->flinfo, 1), &binary);
}

OUTBOX_FUNCTION(outbox_claim);

Datum
outbox_claim(PG_FUNCTION_ARGS)
{
	Bytes consumer = PG_ARGISNULL(0) ? NULL_BYTES : bytes_of_cstring(text_to_cstring(PG_GETARG_TEXT_PP(0)));
	Bytes id = PG_ARGISNULL(1) ? NULL_BYTES : get_id_argument(fcinfo);
	Datum values[CLAIM_COLUMNS];
	NameData role;
	Relation claims;
	bool claimed;

	PreventCommandIfReadOnly("outbox_claim()");
	check_argument("consumer", consumer);
	check_argument("id", id);

	namestrcpy(&role, GetUserNameFromId(GetUserId(), false));
	values[CLAIM_ROLE] = NameGetDatum(&role);
	values[CLAIM_CONSUMER] = PointerGetDatum(cstring_to_text_with_len(consumer.data, consumer.len));
	values[CLAIM_ID] = PointerGetDatum(cstring_to_text_with_len(id.data, id.len));
	values[CLAIM_EXPIRES_AT] = TimestampTzGetDatum(GetCurrentTimestamp() + get_retention());

	claims = table_openrv(makeRangeVar("outbox_private", "claims", -1), RowExclusiveLock);
	private_table_check_definition(claims);
	claimed =
		insert_claim(claims, values) || (remove_if_expired(claims, values) && insert_claim(claims, values));
	if (claimed)
		remove_oldest_expired(claims);
	table_close(claims, NoLock);

	PG_RETURN_BOOL(claimed);
}

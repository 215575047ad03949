/*
 * worker.c
 *		The start-up and signal handling of all the extension's background workers.
 */
#include "postgres.h"

#include "compat.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "utils/guc.h"
#include "worker/worker.h"

static const char *const fixed_settings[][2] = {
	{"client_encoding", "SQL_ASCII"},
	{"default_transaction_deferrable", "off"},
	{"default_transaction_isolation", "read committed"},
	{"default_transaction_read_only", "off"},
	{"exit_on_error", "off"},
	{"lock_timeout", "0"},
	{"role", "none"},
	{"search_path", "pg_catalog, pg_temp"},
	{"session_replication_role", "origin"},
	{"statement_timeout", "0"},
	{"synchronous_commit", "off"},
	{"temp_file_limit", "-1"},
	{"transaction_timeout", "0"},
	{"work_mem", "4MB"},
};

/*
 * These affect the values of expressions, such as the casts, defaults and triggers of an archive.  They keep
 * the server's values, since a database's owner may have fewer privileges than an outbox's.
 */
static const char *const server_settings[] = {
	"array_nulls",
	"backslash_quote",
	"bytea_output",
	"DateStyle",
	"default_text_search_config",
	"extra_float_digits",
	"gin_fuzzy_search_limit",
	"IntervalStyle",
	"lc_monetary",
	"lc_numeric",
	"lc_time",
	"outbox.default_table",
	"quote_all_identifiers",
	"row_security",
	"standard_conforming_strings",
	"TimeZone",
	"timezone_abbreviations",
	"transform_null_equals",
	"xmlbinary",
	"xmloption",
};

static BackgroundWorker
make_definition(const char *kind, const char *function)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_library_name = "outbox",
	};

	snprintf(worker.bgw_type, BGW_MAXLEN, "outbox %s", kind);
	strlcpy(worker.bgw_function_name, function, BGW_MAXLEN);
	return worker;
}

void
worker_register_permanent(const char *kind, const char *function)
{
	BackgroundWorker worker = make_definition(kind, function);

	worker.bgw_start_time = BgWorkerStart_RecoveryFinished;
	worker.bgw_restart_time = 1;
	strlcpy(worker.bgw_name, worker.bgw_type, BGW_MAXLEN);
	RegisterBackgroundWorker(&worker);
}

BackgroundWorkerHandle *
worker_start(const char *kind, const char *function, OutboxKey key, Datum argument)
{
	BackgroundWorker worker = make_definition(kind, function);
	BackgroundWorkerHandle *handle;

	worker.bgw_start_time = BgWorkerStart_ConsistentState;
	worker.bgw_restart_time = BGW_NEVER_RESTART;
	worker.bgw_main_arg = argument;
	worker.bgw_notify_pid = MyProcPid;
	snprintf(worker.bgw_name, BGW_MAXLEN, "outbox %s in database %u", kind, key.database);
	memcpy(worker.bgw_extra, &key, sizeof(key));
	return RegisterDynamicBackgroundWorker(&worker, &handle) ? handle : NULL;
}

OutboxKey
worker_get_key(void)
{
	OutboxKey key;

	memcpy(&key, MyBgworkerEntry->bgw_extra, sizeof(key));
	return key;
}

/* Override the settings of roles and databases, which are read later.  NULL keeps the current value. */
static void
override_setting(const char *name, const char *value)
{
	const char *current_value = GetConfigOption(name, true, false);

	if (current_value)
		SetConfigOption(name, value ? value : pstrdup(current_value), PGC_SUSET, PGC_S_OVERRIDE);
}

void
worker_connect(pqsigfunc sigterm_handler)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, sigterm_handler);
	BackgroundWorkerUnblockSignals();

	for (size_t i = 0; i < lengthof(fixed_settings); i++)
		override_setting(fixed_settings[i][0], fixed_settings[i][1]);
	for (size_t i = 0; i < lengthof(server_settings); i++)
		override_setting(server_settings[i], NULL);
	BackgroundWorkerInitializeConnectionByOid(worker_get_key().database, InvalidOid,
											  BGWORKER_BYPASS_ALLOWCONN);
	pgstat_report_appname(MyBgworkerEntry->bgw_type);
}

void
worker_process_signals(void)
{
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

/*
 * log_filter.c
 *		Keeps a cluster's secrets out of the server log.
 *
 * A statement can fail before any code of ours has run: over a stray comma in its JSON, say.  So a message
 * about a statement that may contain a secret is logged as a redacted copy, while the client gets the
 * original.
 *
 * Any role can write such a statement, so the copy is always logged, with its level and SQLSTATE.  It lacks
 * only the statement's constants, which a role can also keep out of the log by passing them as parameters.
 */
#include "postgres.h"

#include "compat.h"

#include "commands/log_filter.h"
#include "commands/redaction.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"

static emit_log_hook_type next_hook;
static bool is_logging_copy;

/* A replacement for the messages that quote the input near the fault, or NULL for others. */
static char *
get_generic_message(int sqlstate)
{
	switch (sqlstate)
	{
		case ERRCODE_SYNTAX_ERROR:
			return "syntax error in a statement that may contain a cluster's secret";
		case ERRCODE_INVALID_TEXT_REPRESENTATION:
			return "invalid input syntax in a statement that may contain a cluster's secret";
		case ERRCODE_UNDEFINED_COLUMN:
			return "undefined column in a statement that may contain a cluster's secret";
		case ERRCODE_NAME_TOO_LONG:
			return "identifier too long in a statement that may contain a cluster's secret";
		default:
			return NULL;
	}
}

static bool
may_reveal_secret(const ErrorData *error)
{
	return redaction_is_needed(debug_query_string) || redaction_is_needed(error->internalquery) ||
		   redaction_is_needed(error->context);
}

/*
 * The messages of statement logging are redacted only for a superuser: other roles cannot turn that logging
 * off, and must not be able to weaken it.
 */
static bool
is_superuser_session(void)
{
	/* Not superuser(), which reads a catalog. */
	return strcmp(GetConfigOption("is_superuser", false, false), "on") == 0;
}

/* True for auto_explain's message, whose level is configurable. */
static bool
is_plan_message(const ErrorData *error)
{
	return error->hide_stmt && error->message_id && strstr(error->message_id, "plan:\n%s");
}

/* The position of the statement in a message of log_statement or log_min_duration_statement, or NULL. */
static const char *
find_statement_in_message(const ErrorData *error)
{
	size_t message_length;
	size_t statement_length;

	if (error->elevel != LOG || error->message == NULL)
		return NULL;
	message_length = strlen(error->message);
	statement_length = strlen(debug_query_string);
	if (message_length < statement_length ||
		strcmp(error->message + message_length - statement_length, debug_query_string) != 0)
		return NULL;
	return error->message + message_length - statement_length;
}

/*
 * Write *copy to the server log in place of *error, which must be the message being reported.  The log's
 * writer is private to elog.c and reads debug_query_string, so both are swapped for a nested
 * EmitErrorReport().
 */
static void
log_copy(ErrorData *error, const ErrorData *copy, const char *statement)
{
	const ErrorData original = *error;
	const char *original_statement = debug_query_string;

	*error = *copy;
	error->output_to_client = false;
	debug_query_string = statement;
	is_logging_copy = true;
	PG_TRY();
	{
		EmitErrorReport();
	}
	PG_FINALLY();
	{
		is_logging_copy = false;
		debug_query_string = original_statement;
	}
	PG_END_TRY();
	*error = original;
	error->output_to_server = false;
}

static void
log_redacted_error(ErrorData *error)
{
	char *generic_message = get_generic_message(error->sqlerrcode);

	/* After a mistake in quoting, a secret may be outside any constant. */
	bool is_misquoted = generic_message && error->sqlerrcode != ERRCODE_INVALID_TEXT_REPRESENTATION;
	char *statement = redaction_mask_statement(debug_query_string,
											   is_misquoted ? REDACT_FROM_FIRST_QUOTE : REDACT_CONSTANTS);
	ErrorData copy = *error;

	copy.context = NULL;
	copy.internalquery = NULL;
	copy.cursorpos = copy.internalpos = 0;
	if (generic_message)
	{
		copy.message = generic_message;
		copy.detail = copy.detail_log = NULL;
	}
	log_copy(error, &copy, statement);
	pfree(statement);
}

static void
log_redacted_statement(ErrorData *error, const char *statement_in_message)
{
	/* The statement is not analyzed yet, so a secret in double quotes passes for an identifier. */
	char *statement = redaction_mask_statement(debug_query_string, REDACT_QUOTED_IDENTIFIERS);
	ErrorData copy = *error;

	copy.message =
		psprintf("%.*s%s", (int) (statement_in_message - error->message), error->message, statement);

	/* These list the parameters, or quote the statement that EXECUTE runs. */
	copy.detail = copy.context = NULL;
	log_copy(error, &copy, statement);
	pfree(copy.message);
	pfree(statement);
}

/*
 * Keeps only the first line, with the duration: the query text, the parameters and the plan all have
 * constants.
 */
static void
log_redacted_plan(ErrorData *error)
{
	ErrorData copy = *error;

	copy.message = psprintf("%.*s omitted for a statement that may contain a cluster's secret",
							(int) strcspn(error->message, "\n"), error->message);
	copy.context = NULL;
	log_copy(error, &copy, NULL);
	pfree(copy.message);
}

static void
redact_if_needed(ErrorData *error)
{
	const char *statement_in_message;

	/* In the extended protocol, a plan is logged when its portal is dropped, with no debug_query_string. */
	if (is_plan_message(error))
	{
		if (is_superuser_session() &&
			(may_reveal_secret(error) || redaction_is_needed_in_plan(error->message)))
			log_redacted_plan(error);
		return;
	}
	if (debug_query_string == NULL)
		return;

	statement_in_message = find_statement_in_message(error);
	if (statement_in_message && is_superuser_session() &&
		(redaction_is_needed(debug_query_string) || redaction_is_needed(error->detail)))
		log_redacted_statement(error, statement_in_message);
	else if (!error->hide_stmt && may_reveal_secret(error))
		log_redacted_error(error);
}

static void
filter_message(ErrorData *error)
{
	if (!is_logging_copy)
		redact_if_needed(error);
	if (next_hook && error->output_to_server)
		next_hook(error);
}

void
log_filter_install_hook(void)
{
	next_hook = emit_log_hook;
	emit_log_hook = filter_message;
}

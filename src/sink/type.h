/*
 * type.h
 *		A type of sink, and the options that its clusters may have.
 *
 * A SinkType is constant data in outbox.so, defined in the file type.c of the sink's directory.  So any
 * backend can recognize and mask a secret without loading a client library, even while it reports an error.
 */
#ifndef OUTBOX_SINK_TYPE_H
#define OUTBOX_SINK_TYPE_H

typedef enum SinkOptionKind
{
	SINK_OPTION_TEXT,
	SINK_OPTION_SECRET,		 /* stored in the user mapping and masked; its spaces are significant */
	SINK_OPTION_SECRET_FILE, /* the path of a file that holds the secret listed just before it */
	SINK_OPTION_KEYWORD,	 /* case-insensitive */
	SINK_OPTION_BOOLEAN,
	SINK_OPTION_INTEGER,
	SINK_OPTION_DECIMAL
} SinkOptionKind;

typedef struct SinkOption
{
	const char *name; /* canonical: lower case, with "." between words */
	SinkOptionKind kind;
	const char *required_library; /* the builds of the client library that support it; NULL if all do */
} SinkOption;

typedef struct SinkOptionAlias
{
	const char *alias;
	const char *name;
} SinkOptionAlias;

/* The hint for unsupported options whose names start with the prefix. */
typedef struct SinkOptionHint
{
	const char *prefix;
	const char *hint;
} SinkOptionHint;

/* Each array ends with a zeroed element. */
typedef struct SinkType
{
	const char *name;			/* its module is outbox_<name> */
	const char *display_name;	/* for messages */
	const char *library_name;	/* the client library without which the build omits the module */
	const char *brokers_option; /* the option that outbox_connect()'s argument "brokers" sets */
	const char *brokers_example;
	const SinkOption *options; /* the allowlist */
	const SinkOptionAlias *aliases;
	const SinkOptionHint *hints;
} SinkType;

/* The option with this canonical name or alias, or NULL. */
extern const SinkOption *sink_type_find_option(const SinkType *type, const char *name);

/* The option that a name in any case and with any word separators denotes.  ERROR if there is none. */
extern const SinkOption *sink_type_resolve_option(const SinkType *type, const char *input);

extern bool sink_type_is_secret(const SinkType *type, const char *name);

/* The name of the secret whose file the named option sets, or NULL if that is no SINK_OPTION_SECRET_FILE. */
extern const char *sink_type_get_file_target(const SinkType *type, const char *name);

/* The name of the option that takes the same secret in the other form, value or file; or NULL. */
extern const char *sink_type_get_other_form(const SinkType *type, const char *name);

/* If text starts with any spelling of a secret's name, returns its length; else 0.  Raises no error. */
extern size_t sink_type_match_secret_name(const SinkType *type, const char *text);

/* The canonical form of a value, by the option's kind.  ERROR if it is empty or not of that kind. */
extern char *sink_type_normalize_value(const SinkType *type, const SinkOption *option, const char *input);

/* Raises the ERROR for an invalid value.  detail may be NULL, and is omitted for a secret. */
extern OUTBOX_NORETURN void sink_type_report_invalid_value(const SinkType *type, const SinkOption *option,
														   const char *detail, const char *hint);

/* Converts text in place to upper or lower case, with the given separator between words.  Returns text. */
extern char *sink_type_respell(char *text, bool upper_case, char separator);

#endif

/*
 * id_check.c
 *		Keeps attached tables from sending equal ids to one topic.
 *
 * Each table numbers its rows from 1, and a consumer that deduplicates by topic and id would drop the second
 * event.  The other tables are read without a lock.
 */
#include "postgres.h"

#include "compat.h"

#include "attach/attachment.h"
#include "attach/id_check.h"
#include "attach/id_column.h"
#include "catalog/database_name.h"
#include "catalog/outbox.h"
#include "catalog/topic.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/* In a topic pattern it stands for a column's value.  No topic name contains it. */
#define WILDCARD "*"

/* An attachment with numeric ids, and where they go. */
typedef struct IdSource
{
	Oid relid; /* the hash key; InvalidOid for a former attachment */
	Oid outbox;
	Oid sequence;
	const Mapping *mapping;
	const char *prefix; /* never NULL */
	const char *cluster;
	const char *topic_pattern;
} IdSource;

/* The database's IdSources, so that a transaction that attaches many tables reads each of them once. */
typedef struct SourceCache
{
	MemoryContext context;
	MemoryContextCallback reset_callback;
	HTAB *sources;
	List *outboxes;
	List *invalid_relids; /* to be read again */
	bool is_valid;
} SourceCache;

/* In a child of TopTransactionContext, or NULL. */
static SourceCache *cache;

/* With the prefixes "a" and "a1", the ids 11 and 1 give the same header. */
static bool
can_prefixes_collide(const char *a, const char *b)
{
	const char *rest;

	while (*a != '\0' && *a == *b)
	{
		a++;
		b++;
	}
	rest = *a == '\0' ? b : a;
	return (*a == '\0' || *b == '\0') && rest[strspn(rest, "0123456789")] == '\0';
}

static Bytes
get_placeholder_pattern(const char *constant)
{
	return bytes_of_cstring(constant && constant[0] ? constant : WILDCARD);
}

static const char *
get_topic_pattern(const Mapping *mapping, Oid outbox, const OutboxSettings *settings)
{
	const ValueSource *topic = &mapping->parts[PART_TOPIC];
	const Bytes values[TOPIC_PLACEHOLDERS] = {
		[TOPIC_AGGREGATE_TYPE] = get_placeholder_pattern(mapping->parts[PART_AGGREGATE_TYPE].constant),
		[TOPIC_EVENT_TYPE] = get_placeholder_pattern(mapping->parts[PART_EVENT_TYPE].constant),
		[TOPIC_SCHEMA] = get_placeholder_pattern(get_namespace_name(get_rel_namespace(outbox))),
		[TOPIC_DATABASE] = get_placeholder_pattern(database_name_get_text(MyDatabaseId)),
	};
	StringInfo pattern = makeStringInfo();

	if (topic->column != InvalidAttrNumber)
		return WILDCARD;
	if (topic->constant && topic->constant[0])
		return topic->constant;
	topic_expand(pattern, settings->topic, values);
	return pattern->data;
}

/* Compares the text before the first wildcard and after the last, so it errs towards true. */
static bool
can_patterns_overlap(const char *a, const char *b)
{
	size_t a_end = strlen(a);
	size_t b_end = strlen(b);
	size_t start = 0;

	while (a[start] != '\0' && a[start] != WILDCARD[0] && a[start] == b[start])
		start++;
	if (a[start] != b[start] && a[start] != WILDCARD[0] && b[start] != WILDCARD[0])
		return false;

	for (; a_end > 0 && b_end > 0 && a[a_end - 1] != WILDCARD[0] && b[b_end - 1] != WILDCARD[0];
		 a_end--, b_end--)
		if (a[a_end - 1] != b[b_end - 1])
			return false;
	return true;
}

/* False if the mapping is NULL or the outbox has been dropped. */
static bool
init_source(IdSource *source, Oid relid, const Mapping *mapping, Oid outbox)
{
	OutboxSettings settings;
	List *options;

	if (mapping == NULL || !extension_is_outbox(outbox) || !extension_read_outbox_options(outbox, &options))
		return false;
	settings_parse(options, &settings);
	*source = (IdSource){.relid = relid,
						 .outbox = outbox,
						 .sequence = OidIsValid(relid) ? id_column_find_sequence(relid, mapping) : InvalidOid,
						 .mapping = mapping,
						 .prefix = mapping->id_prefix ? mapping->id_prefix : "",
						 .cluster = settings.cluster,
						 .topic_pattern = get_topic_pattern(mapping, outbox, &settings)};
	return true;
}

static bool
init_table_source(IdSource *source, Oid relid, const Mapping *mapping, Oid outbox)
{
	return mapping && id_column_is_numeric(relid, mapping) && init_source(source, relid, mapping, outbox);
}

static bool
init_former_source(IdSource *source, const ReservedName *former)
{
	return former && former->has_numeric_id &&
		   init_source(source, InvalidOid, mapping_try_parse_constants(former->mapping), former->outbox);
}

static void
invalidate_relation(Datum arg, Oid relid)
{
	MemoryContext caller;

	if (cache == NULL || !cache->is_valid)
		return;
	if (!OidIsValid(relid) || list_member_oid(cache->outboxes, relid))
	{
		cache->is_valid = false;
		return;
	}
	caller = MemoryContextSwitchTo(cache->context);
	cache->invalid_relids = lappend_oid(cache->invalid_relids, relid);
	MemoryContextSwitchTo(caller);
}

static void
reset_cache(void *arg)
{
	cache = NULL;
}

static void
create_cache(void)
{
	static bool has_callback;
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(IdSource)};
	MemoryContext caller;

	if (!has_callback)
		CacheRegisterRelcacheCallback(invalidate_relation, 0);
	has_callback = true;
	if (cache)
		MemoryContextDelete(cache->context);

	control.hcxt = AllocSetContextCreate(TopTransactionContext, "id sources", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(control.hcxt);
	cache = palloc0(sizeof(SourceCache));
	cache->context = control.hcxt;
	cache->reset_callback.func = reset_cache;
	MemoryContextRegisterResetCallback(cache->context, &cache->reset_callback);
	cache->sources = hash_create("id sources", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	cache->invalid_relids = attachment_list_tables(InvalidOid);
	cache->is_valid = true;
	MemoryContextSwitchTo(caller);
}

static void
load_source(Oid relid)
{
	MemoryContext caller = MemoryContextSwitchTo(cache->context);
	Attachment attachment = attachment_read(relid);
	IdSource source;

	if (init_table_source(&source, relid, attachment_try_load_mapping(&attachment), attachment.outbox))
	{
		cache->outboxes = list_append_unique_oid(cache->outboxes, source.outbox);
		*(IdSource *) hash_search(cache->sources, &relid, HASH_ENTER, NULL) = source;
	}
	else
		hash_search(cache->sources, &relid, HASH_REMOVE, NULL);
	MemoryContextSwitchTo(caller);
}

/* Creating or dropping a trigger invalidates its table, so new attachments are among the invalid ones. */
static void
refresh_cache(void)
{
	AcceptInvalidationMessages();
	if (cache == NULL || !cache->is_valid)
		create_cache();

	/* Loading can append to the list, and an error must leave the relation in it. */
	while (cache->invalid_relids != NIL)
	{
		int index = list_length(cache->invalid_relids) - 1;

		CHECK_FOR_INTERRUPTS();
		load_source(list_nth_oid(cache->invalid_relids, index));
		cache->invalid_relids = list_delete_nth_cell(cache->invalid_relids, index);
	}
}

static bool
can_headers_collide(const IdSource *a, const IdSource *b)
{
	return can_prefixes_collide(a->prefix, b->prefix) && strcmp(a->cluster, b->cluster) == 0 &&
		   can_patterns_overlap(a->topic_pattern, b->topic_pattern);
}

static bool
can_ids_collide(const IdSource *a, const IdSource *b)
{
	return a->relid != b->relid && (!OidIsValid(a->sequence) || a->sequence != b->sequence) &&
		   can_headers_collide(a, b);
}

/* An empty "id_prefix" is the user's confirmation that ids do not collide. */
static bool
is_confirmed(const IdSource *source)
{
	return source->mapping->id_prefix && source->mapping->id_prefix[0] == '\0';
}

static OUTBOX_NORETURN void
report_collision(Oid relid, Oid other_relid)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
			errmsg("tables %s and %s can send equal ids to one topic", attachment_get_table_name(relid),
				   attachment_get_table_name(other_relid)),
			errdetail("Both have numeric ids, and a consumer would take the second event for a duplicate."),
			errhint("Give the mapping an \"id_prefix\" of its own, such as \"%s-\".  If the two never share "
					"both a topic and an id, confirm that with \"id_prefix\": \"\".",
					get_rel_name(relid)));
	pg_unreachable();
}

/* The tables whose ids can equal those of "source", as IdSources that are valid until the next call. */
static List *
list_colliding_sources(const IdSource *source)
{
	List *sources = NIL;
	HASH_SEQ_STATUS scan;
	IdSource *other;

	refresh_cache();
	hash_seq_init(&scan, cache->sources);
	while ((other = hash_seq_search(&scan)) != NULL)
		if (can_ids_collide(source, other))
			sources = lappend(sources, other);
	return sources;
}

void
id_check_other_tables(Oid relid, const Mapping *mapping, Oid outbox, const ReservedName *former)
{
	ReservedName predecessor_name = former ? names_get_new_name(former) : (ReservedName){0};
	Oid predecessor = names_resolve(&predecessor_name);
	IdSource source;
	IdSource former_source;
	List *others;
	ListCell *cell;

	if (!init_table_source(&source, relid, mapping, outbox) || is_confirmed(&source))
		return;

	/* Continuing the former attachment adds no collision. */
	if (init_former_source(&former_source, former) && strcmp(source.prefix, former_source.prefix) == 0 &&
		strcmp(source.cluster, former_source.cluster) == 0 &&
		strcmp(source.topic_pattern, former_source.topic_pattern) == 0)
		return;

	others = list_colliding_sources(&source);
	foreach (cell, others)
		if (((IdSource *) lfirst(cell))->relid != predecessor)
			report_collision(relid, ((IdSource *) lfirst(cell))->relid);
}

static bool
have_different_constants(const IdSource *a, const IdSource *b, Part part)
{
	const char *a_constant = a->mapping->parts[part].constant;
	const char *b_constant = b->mapping->parts[part].constant;

	return a_constant && b_constant && strcmp(a_constant, b_constant) != 0;
}

/* True if some value of the settings would give the two colliding tables different topics. */
static bool
can_settings_separate(const IdSource *a, const IdSource *b)
{
	const ValueSource *a_topic = &a->mapping->parts[PART_TOPIC];
	const ValueSource *b_topic = &b->mapping->parts[PART_TOPIC];

	if (a->outbox != b->outbox)
		return true;
	if (a_topic->column != InvalidAttrNumber || b_topic->column != InvalidAttrNumber)
		return false;
	if (a_topic->constant || b_topic->constant)
		return a_topic->constant == NULL || b_topic->constant == NULL;
	return have_different_constants(a, b, PART_AGGREGATE_TYPE) ||
		   have_different_constants(a, b, PART_EVENT_TYPE);
}

/* A collision that no setting avoids, such as that of a table with its predecessor, is not a new one. */
void
id_check_new_settings(Oid relid, const Mapping *mapping, Oid outbox)
{
	IdSource source;
	List *others;
	ListCell *cell;

	if (!init_table_source(&source, relid, mapping, outbox) || is_confirmed(&source))
		return;
	others = list_colliding_sources(&source);
	foreach (cell, others)
		if (!is_confirmed(lfirst(cell)) && can_settings_separate(&source, lfirst(cell)))
			report_collision(relid, ((IdSource *) lfirst(cell))->relid);
	list_free(others);
}

void
id_check_sequence(Oid relid, const Mapping *mapping, Oid outbox, const ReservedName *former, int elevel)
{
	IdSource source;
	IdSource former_source;
	int64 last_id;

	if (!init_former_source(&former_source, former) || !init_table_source(&source, relid, mapping, outbox) ||
		!can_headers_collide(&source, &former_source) ||
		(is_confirmed(&source) && !is_confirmed(&former_source)) ||
		!id_column_read_last_id(relid, mapping, &last_id) || last_id >= former->last_id)
		return;
	ereport(elevel, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
			errmsg("table %s would repeat ids that have been sent under its name",
				   attachment_get_table_name(relid)),
			errdetail("Its sequence is at " INT64_FORMAT ", but ids up to " INT64_FORMAT
					  " have been used.  A consumer would take new events for duplicates.",
					  last_id, former->last_id),
			errhint("Run SELECT setval(%s, " INT64_FORMAT "), or attach the table with a new \"id_prefix\".",
					quote_literal_cstr(attachment_get_table_name(source.sequence)), former->last_id));
}

/*
 * avro_union.c
 *		Choosing the branch of a union for a JSON value.
 *
 * Applications write a union's value without a wrapper, so the branch is found by trial encoding.  The
 * value's JSON type nearly always leaves a single candidate.  Otherwise a failed attempt is undone, and the
 * step limit bounds the schemas on which that would take exponential time.
 *
 * Order decides only between branches that give the value the same meaning.  A value that fits two records,
 * say, is an error unless the event type, a wrapper or an exact match of the fields tells them apart.
 */
#include "postgres.h"

#include "compat.h"

#include "contract/avro/avro_internal.h"

#define KIND_BITS (pg_leftmost_one_pos32(KIND_ANY) + 1)
#define LAST_RANK 2
#define STEPS_PER_AMBIGUITY 1000

/*
 * Branches are tried in ascending rank, and those that preserve the value come first.  The others would round
 * a number, decode any text as bytes, or parse text that a plain string branch accepts (fits_string_branch).
 */
static int
get_branch_rank(const AvroSchema *branch, bool fits_string_branch)
{
	if (branch->kind == AVRO_FLOAT)
		return LAST_RANK;
	if (branch->logical != NULL)
		return fits_string_branch;
	return branch->kind == AVRO_DOUBLE || branch->kind == AVRO_BYTES || branch->kind == AVRO_FIXED;
}

static void
index_branches(AvroSchema *type)
{
	bool has_string_branch = false;

	for (int i = 0; i < type->count; i++)
	{
		type->has_event_record |= type->branches[i]->is_event_record;
		has_string_branch |= type->branches[i]->kind == AVRO_STRING && type->branches[i]->logical == NULL;
	}

	type->candidates = palloc0(sizeof(AvroCandidates) * KIND_BITS);
	for (int bit = 0; bit < KIND_BITS; bit++)
	{
		AvroCandidates *candidates = &type->candidates[bit];
		bool fits_string_branch = has_string_branch && (1 << bit) == KIND_STRING;

		for (int rank = 0; rank <= LAST_RANK; rank++)
			for (int i = 0; i < type->count; i++)
			{
				if (get_branch_rank(type->branches[i], fits_string_branch) != rank ||
					(type->branches[i]->accepts & (1 << bit)) == 0)
					continue;
				if (candidates->count == 0)
					candidates->indexes = palloc(sizeof(int) * type->count);
				candidates->indexes[candidates->count++] = i;
				type->accepts |= 1 << bit;
			}
	}
}

void
avro_index_kinds(AvroSchema *type)
{
	static const int accepts[AVRO_UNION + 1] = {
		[AVRO_NULL] = KIND_NULL,
		[AVRO_BOOLEAN] = KIND_BOOLEAN,
		[AVRO_INT] = KIND_NUMBER,
		[AVRO_LONG] = KIND_NUMBER,
		[AVRO_FLOAT] = KIND_NUMBER | KIND_STRING,
		[AVRO_DOUBLE] = KIND_NUMBER | KIND_STRING,
		[AVRO_BYTES] = KIND_STRING,
		[AVRO_STRING] = KIND_STRING,
		[AVRO_RECORD] = KIND_OBJECT,
		[AVRO_ENUM] = KIND_STRING,
		[AVRO_FIXED] = KIND_STRING,
		[AVRO_ARRAY] = KIND_ARRAY,
		[AVRO_MAP] = KIND_OBJECT,
	};

	type->accepts = accepts[type->kind];
	if (type->kind == AVRO_UNION)
		index_branches(type);
	else if (type->logical != NULL && type->logical->logical_kind != AVRO_UUID)
		type->accepts = KIND_NUMBER | KIND_STRING;
}

static const char *
get_branch_name(const AvroSchema *branch)
{
	return branch->full_name != NULL ? branch->full_name : avro_kind_names[branch->kind];
}

static inline bool
encode_branch(AvroEncoder *encoder, const AvroSchema *type, int index, JsonView item, const AvroPath *path)
{
	avro_put_long(encoder->out, index);
	return avro_encode_item(encoder, type->branches[index], item, path);
}

/* Append item as the branch at index, or leave the encoder unchanged.  A failure's reason is not recorded. */
static bool
try_branch(AvroEncoder *encoder, const AvroSchema *type, int index, JsonView item, const AvroPath *path)
{
	AvroViolation *violation = encoder->walk.violation;
	AvroViolation ambiguity = encoder->ambiguity;
	int start = encoder->out->len;
	bool ok;

	encoder->walk.violation = NULL;
	ok = encode_branch(encoder, type, index, item, path);
	encoder->walk.violation = violation;
	if (!ok)
	{
		encoder->out->len = start;
		encoder->ambiguity = ambiguity;
	}
	return ok;
}

/* The item has been appended as the branch "chosen".  Record an ambiguity if the branch "other" fits too. */
static void
check_ambiguity(AvroEncoder *encoder, const AvroSchema *type, int chosen, int other, JsonView item,
				const AvroPath *path)
{
	const AvroSchema *branch = type->branches[other];
	int end = encoder->out->len;

	if (encoder->ambiguity.rule != NULL || !try_branch(encoder, type, other, item, path))
		return;
	encoder->out->len = end;

	/* Consume steps for the memory, since an outer union may discard the result and repeat this call. */
	avro_consume_steps(&encoder->walk, STEPS_PER_AMBIGUITY);
	encoder->ambiguity.path = avro_format_path(path);
	encoder->ambiguity.rule = psprintf("matches both %s and %s; name the branch, as in {\"%s\": ...}",
									   avro_get_type_name(type->branches[chosen]), avro_get_type_name(branch),
									   get_branch_name(branch));
	avro_consume_steps(&encoder->walk, (int64) strlen(encoder->ambiguity.path));
}

/* True if the item would mean something else in "other" than in the preferred branch "chosen". */
static bool
changes_meaning(const AvroSchema *chosen, const AvroSchema *other, JsonView item)
{
	/* A number as a count of days or of fractions of a second. */
	if (item.kind == KIND_NUMBER)
		return chosen->logical != NULL && chosen->logical->logical_kind != AVRO_DECIMAL;

	/* Two enums or two fixed types, which only their names tell apart. */
	return chosen->kind == other->kind && chosen->logical == NULL;
}

/* Append anything but an object as the first candidate that accepts it. */
static bool
try_candidates(AvroEncoder *encoder, const AvroSchema *type, const AvroCandidates *candidates, JsonView item,
			   const AvroPath *path)
{
	int chosen = -1;

	for (int i = 0; i < candidates->count; i++)
	{
		int index = candidates->indexes[i];

		avro_consume_steps(&encoder->walk, 1);
		if (chosen < 0)
			chosen = try_branch(encoder, type, index, item, path) ? index : -1;
		else if (changes_meaning(type->branches[chosen], type->branches[index], item))
			check_ambiguity(encoder, type, chosen, index, item, path);
	}
	return chosen >= 0;
}

static inline bool
is_chosen_by_event_type(const AvroEncoder *encoder, const AvroSchema *type)
{
	return type->has_event_record && !encoder->in_event_record;
}

/*
 * Append an object as the only candidate that accepts it.  With "exact", the candidates are the maps and the
 * records that need no default; without it, the other records.
 */
static bool
try_object_candidates(AvroEncoder *encoder, const AvroSchema *type, const AvroCandidates *candidates,
					  bool exact, JsonView object, const AvroPath *path)
{
	bool by_event_type = is_chosen_by_event_type(encoder, type);
	int chosen = -1;

	avro_consume_steps(&encoder->walk, candidates->count);
	for (int i = 0; i < candidates->count; i++)
	{
		int index = candidates->indexes[i];
		const AvroSchema *branch = type->branches[index];

		if ((by_event_type && !branch->is_event_record) ||
			exact != (branch->kind == AVRO_MAP || branch->count == json_view_get_count(object)))
			continue;
		if (chosen < 0)
			chosen = try_branch(encoder, type, index, object, path) ? index : -1;
		else
			check_ambiguity(encoder, type, chosen, index, object, path);
	}
	return chosen >= 0;
}

/*
 * Return the index of the branch that "key" names in Avro's own JSON form, {"branch": value}, or -1.  A short
 * name matches if only one branch has it.
 */
static int
find_named_branch(AvroEncoder *encoder, const AvroSchema *type, Bytes key)
{
	int index = -1;
	int match_count = 0;

	avro_consume_steps(&encoder->walk, type->count);
	for (int i = 0; i < type->count; i++)
	{
		const AvroSchema *branch = type->branches[i];

		if (bytes_equal(key, bytes_of_cstring(get_branch_name(branch))))
			return i;
		if (bytes_equal(key, bytes_of_cstring(branch->short_name)))
		{
			index = i;
			match_count++;
		}
	}
	return match_count == 1 ? index : -1;
}

static bool
has_record_with_field(const AvroSchema *type, Bytes key)
{
	for (int i = 0; i < type->count; i++)
		if (type->branches[i]->kind == AVRO_RECORD && avro_find_member(type->branches[i], key) >= 0)
			return true;
	return false;
}

static pg_noinline bool
reject_all_branches(AvroEncoder *encoder, const AvroSchema *type, JsonKind kind, const AvroPath *path)
{
	StringInfoData names;
	int i;

	if (encoder->walk.violation == NULL)
		return false;

	initStringInfo(&names);
	appendStringInfoString(&names, "the union [");
	for (i = 0; i < type->count && names.len < AVRO_MAX_NAME_LENGTH; i++)
		appendStringInfo(&names, "%s%s", i > 0 ? ", " : "", avro_get_type_name(type->branches[i]));
	appendStringInfoString(&names, i < type->count ? ", ...]" : "]");

	if ((type->accepts & kind) == 0)
		return avro_reject_kind(encoder, names.data, kind, path);
	return avro_reject(&encoder->walk, path, "not a valid value for %s", names.data);
}

/* Reject an object.  If the event type selects a record, report the reason why that record rejects it. */
static bool
reject_object(AvroEncoder *encoder, const AvroSchema *type, JsonView object, const AvroPath *path)
{
	if (encoder->walk.violation != NULL && is_chosen_by_event_type(encoder, type))
		for (int i = 0; i < type->count; i++)
			if (type->branches[i]->is_event_record)
				return encode_branch(encoder, type, i, object, path);
	return reject_all_branches(encoder, type, object.kind, path);
}

static pg_noinline bool
encode_object(AvroEncoder *encoder, const AvroSchema *type, const AvroCandidates *candidates, JsonView object,
			  const AvroPath *path)
{
	AvroPath step = {path};
	JsonView wrapped = {0};
	int named = -1;

	if (json_view_get_count(object) == 1)
	{
		JsonbCursor cursor = json_view_open_cursor(object);

		step.key = json_view_next_key(&cursor);
		named = find_named_branch(encoder, type, step.key);
		cursor = json_view_open_value_cursor(object);
		wrapped = json_view_next(&cursor);
	}
	if (named < 0 && candidates->count == 1)
		return encode_branch(encoder, type, candidates->indexes[0], object, path);

	/*
	 * A key that is also a field's name, or a type name such as "int", is a wrapper only if no branch accepts
	 * the object as data.
	 */
	if (named >= 0 && type->branches[named]->full_name != NULL && !has_record_with_field(type, step.key) &&
		try_branch(encoder, type, named, wrapped, &step))
		return true;
	if (try_object_candidates(encoder, type, candidates, true, object, path) ||
		try_object_candidates(encoder, type, candidates, false, object, path))
		return true;
	return named >= 0 ? encode_branch(encoder, type, named, wrapped, &step)
					  : reject_object(encoder, type, object, path);
}

/* A default is encoded as the first branch that accepts it, which is how readers interpret it. */
static bool
try_default(AvroEncoder *encoder, const AvroSchema *type, JsonView item, const AvroPath *path)
{
	for (int i = 0; i < type->count; i++)
		if (try_branch(encoder, type, i, item, path))
			return true;
	return false;
}

bool
avro_encode_union(AvroEncoder *encoder, const AvroSchema *type, JsonView item, const AvroPath *path)
{
	const AvroCandidates *candidates = &type->candidates[pg_rightmost_one_pos32(item.kind)];

	if (item.kind == KIND_OBJECT && !encoder->in_default)
		return encode_object(encoder, type, candidates, item, path);
	if (candidates->count == 1)
		return encode_branch(encoder, type, candidates->indexes[0], item, path);
	if (encoder->in_default ? try_default(encoder, type, item, path)
							: try_candidates(encoder, type, candidates, item, path))
		return true;
	return reject_all_branches(encoder, type, item.kind, path);
}

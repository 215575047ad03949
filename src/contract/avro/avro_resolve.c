/*
 * avro_resolve.c
 *		Deciding by Avro's resolution rules whether one schema can read what another writes.
 *
 * The rules are those of the specification, except that a pair is also rejected if a reader would
 * misinterpret a value's type, unit or scale, or if Apache's Java library and fastavro disagree on it.
 *
 * A union's branch is chosen by its type and name alone, so there is no backtracking: the first failure ends
 * the comparison.  A pair of records that was seen before is therefore either compatible or still being
 * compared, which is how recursive records terminate.
 */
#include "postgres.h"

#include "compat.h"

#include "utils/hsearch.h"

#include "contract/avro/avro_internal.h"

/* Bounds the memory that the pairs take, as well as the time. */
#define STEPS_PER_PAIR 20

typedef struct RecordPair
{
	const AvroSchema *reader;
	const AvroSchema *writer;
} RecordPair;

typedef struct Resolver
{
	AvroWalk walk;
	HTAB *seen_pairs;
} Resolver;

/* How closely a reader's type matches a writer's, from worst to best. */
typedef enum MatchQuality
{
	MATCH_NONE,
	MATCH_PROMOTION,
	MATCH_SHORT_NAME, /* the namespaces differ */
	MATCH_EXACT		  /* the same kind and, for a named type, its full name or an alias */
} MatchQuality;

static bool resolve_types(Resolver *resolver, const AvroSchema *reader, const AvroSchema *writer,
						  const AvroPath *path);

static bool
reject_types(Resolver *resolver, const AvroSchema *reader, const AvroSchema *writer, const AvroPath *path)
{
	if (reader->full_name != NULL && reader->kind == writer->kind)
		return avro_reject(&resolver->walk, path, "%s %s cannot be read as %s", avro_kind_names[writer->kind],
						   writer->full_name, reader->full_name);
	return avro_reject(&resolver->walk, path, "%s cannot be read as %s", avro_get_type_name(writer),
					   avro_get_type_name(reader));
}

static bool
has_alias(const AvroSchema *type, const char *name)
{
	ListCell *cell;

	foreach (cell, type->aliases)
		if (strcmp(lfirst(cell), name) == 0)
			return true;
	return false;
}

static bool
is_promotion(AvroKind reader, AvroKind writer)
{
	return (writer >= AVRO_INT && writer < reader && reader <= AVRO_DOUBLE) ||
		   (writer == AVRO_STRING && reader == AVRO_BYTES) || (writer == AVRO_BYTES && reader == AVRO_STRING);
}

/* Match two types other than unions by kind and name, without their contents or logical types. */
static MatchQuality
match_types(Resolver *resolver, const AvroSchema *reader, const AvroSchema *writer)
{
	avro_consume_steps(&resolver->walk, 1 + list_length(reader->aliases));
	if (reader->kind != writer->kind)
		return is_promotion(reader->kind, writer->kind) ? MATCH_PROMOTION : MATCH_NONE;
	if (reader->full_name == NULL || strcmp(reader->full_name, writer->full_name) == 0 ||
		has_alias(reader, writer->full_name))
		return MATCH_EXACT;
	return strcmp(reader->short_name, writer->short_name) == 0 ? MATCH_SHORT_NAME : MATCH_NONE;
}

/* Check that every value of a primitive or fixed type keeps its meaning. */
static bool
resolve_scalars(Resolver *resolver, const AvroSchema *reader, const AvroSchema *writer, const AvroPath *path)
{
	if (reader->count != writer->count)
		return avro_reject(&resolver->walk, path, "a fixed of %d bytes cannot be read as one of %d",
						   writer->count, reader->count);

	/* The only logical type of a string is uuid, whose text is the same without it. */
	if (reader->logical != writer->logical &&
		!(reader->kind == AVRO_STRING && writer->kind == AVRO_STRING && reader->logical == NULL))
		return avro_reject(&resolver->walk, path, "%s would be misread as %s", avro_get_type_name(writer),
						   avro_get_type_name(reader));
	if (reader->scale != writer->scale || reader->precision < writer->precision)
		return avro_reject(&resolver->walk, path, "decimal(%d, %d) cannot be read as decimal(%d, %d)",
						   writer->precision, writer->scale, reader->precision, reader->scale);
	return true;
}

static bool
resolve_symbols(Resolver *resolver, const AvroSchema *reader, const AvroSchema *writer, const AvroPath *path)
{
	for (int i = 0; i < writer->count && !reader->has_default_symbol; i++)
	{
		Bytes symbol = writer->members[i].name;

		avro_consume_steps(&resolver->walk, 2);
		if (avro_find_member(reader, symbol) < 0)
			return avro_reject(&resolver->walk, path,
							   "the reader's enum has neither the symbol %s nor a default", symbol.data);
	}
	return true;
}

/*
 * Resolve one field of the reader's record.  is_read has an entry for each of the writer's fields, and is set
 * for those that the reader's fields have matched so far.
 */
static bool
resolve_field(Resolver *resolver, RecordPair pair, const AvroField *field, bool *is_read,
			  const AvroPath *path)
{
	const AvroSchema *writer = pair.writer;
	AvroPath step = {path, field->name};
	int index = avro_find_member(writer, field->name);

	avro_consume_steps(&resolver->walk, 1 + list_length(field->aliases));
	for (int i = 0; i < list_length(field->aliases); i++)
	{
		int aliased = avro_find_member(writer, bytes_of_cstring(list_nth(field->aliases, i)));

		if (aliased < 0 || aliased == index)
			continue;

		/* Apache's libraries disagree on which of them to read, or fail. */
		if (index >= 0)
			return avro_reject(&resolver->walk, &step,
							   "the field's name and aliases match several of the writer's fields");

		/* Java looks up the aliases of fields by their record's full name. */
		if (match_types(resolver, pair.reader, writer) != MATCH_EXACT)
			return avro_reject(&resolver->walk, &step,
							   "the field's aliases apply only if the record has the alias %s",
							   writer->full_name);
		index = aliased;
	}

	if (index < 0)
		return field->has_default ||
			   avro_reject(&resolver->walk, &step,
						   "the reader's field has no default, and the writer does not write it");
	if (is_read[index])
		return avro_reject(&resolver->walk, &step,
						   "several of the reader's fields match the writer's field %s",
						   writer->fields[index].name.data);
	is_read[index] = true;
	return resolve_types(resolver, field->type, writer->fields[index].type, &step);
}

/*
 * Readers ignore a writer's aliases, so they would read their own default for a field that the writer
 * renamed.
 */
static bool
check_skipped_field(Resolver *resolver, RecordPair pair, const AvroField *field, const AvroPath *path)
{
	ListCell *cell;

	avro_consume_steps(&resolver->walk, 1 + list_length(field->aliases));
	foreach (cell, field->aliases)
	{
		Bytes alias = bytes_of_cstring(lfirst(cell));

		if (avro_find_member(pair.reader, alias) >= 0 && avro_find_member(pair.writer, alias) < 0)
			return avro_reject(&resolver->walk, &(AvroPath){path, alias},
							   "the writer renamed the field to %s, so the reader would get its default",
							   field->name.data);
	}
	return true;
}

static bool
resolve_records(Resolver *resolver, const AvroSchema *reader, const AvroSchema *writer, const AvroPath *path)
{
	RecordPair pair = {reader, writer};
	bool seen;
	bool *is_read;
	bool ok = true;

	hash_search(resolver->seen_pairs, &pair, HASH_ENTER, &seen);
	if (seen)
		return true;

	avro_consume_steps(&resolver->walk, STEPS_PER_PAIR + writer->count);
	is_read = palloc0(sizeof(bool) * writer->count);
	for (int i = 0; ok && i < reader->count; i++)
		ok = resolve_field(resolver, pair, &reader->fields[i], is_read, path);
	for (int i = 0; ok && i < writer->count; i++)
		ok = is_read[i] || check_skipped_field(resolver, pair, &writer->fields[i], path);
	pfree(is_read);
	return ok;
}

/*
 * Return the index of the branch that a reader selects for the writer's type, or reject the type and return
 * -1.  It is the first of the best matches, whether or not its contents resolve.
 */
static int
find_reader_branch(Resolver *resolver, const AvroSchema *reader, const AvroSchema *writer,
				   const AvroPath *path)
{
	MatchQuality best = MATCH_NONE;
	int index = -1;
	int match_count = 0;

	for (int i = 0; i < reader->count; i++)
	{
		MatchQuality quality = match_types(resolver, reader->branches[i], writer);

		if (quality > best)
		{
			best = quality;
			index = i;
			match_count = 0;
		}
		match_count += quality == best;
	}

	if (best == MATCH_SHORT_NAME && writer->kind != AVRO_RECORD)
		avro_reject(&resolver->walk, path, "Java finds %s in a union only by its full name or an alias",
					writer->full_name);
	else if (best == MATCH_NONE)
		avro_reject(&resolver->walk, path, "no branch of the reader's union can read %s",
					avro_get_type_name(writer));
	else if (match_count > 1 && best != MATCH_PROMOTION)
		avro_reject(&resolver->walk, path, "several branches of the reader's union match %s",
					writer->full_name);
	else
		return index;
	return -1;
}

/* True if two unions have the same kinds and short names in the same order. */
static bool
are_unions_aligned(Resolver *resolver, const AvroSchema *reader, const AvroSchema *writer)
{
	if (reader->kind != AVRO_UNION || reader->count != writer->count)
		return false;
	for (int i = 0; i < reader->count; i++)
		if (match_types(resolver, reader->branches[i], writer->branches[i]) < MATCH_SHORT_NAME)
			return false;
	return true;
}

static bool
resolve_writer_union(Resolver *resolver, const AvroSchema *reader, const AvroSchema *writer,
					 const AvroPath *path)
{
	bool aligned = are_unions_aligned(resolver, reader, writer);

	for (int i = 0; i < writer->count; i++)
	{
		const AvroSchema *branch = writer->branches[i];
		int index = reader->kind == AVRO_UNION ? find_reader_branch(resolver, reader, branch, path) : 0;

		if (index < 0)
			return false;

		/* Java may pair the branches of aligned unions by index, whatever their namespaces. */
		if (aligned && index != i)
			return avro_reject(&resolver->walk, path, "%s could be misread as %s, which has its index",
							   branch->full_name, reader->branches[i]->full_name);
		if (!resolve_types(resolver, reader->kind == AVRO_UNION ? reader->branches[index] : reader, branch,
						   path))
			return false;
	}
	return true;
}

static bool
resolve_contents(Resolver *resolver, const AvroSchema *reader, const AvroSchema *writer, const AvroPath *path)
{
	switch (reader->kind)
	{
		case AVRO_RECORD:
			return resolve_records(resolver, reader, writer, path);
		case AVRO_ENUM:
			return resolve_symbols(resolver, reader, writer, path);
		case AVRO_ARRAY:
		case AVRO_MAP:
			return resolve_types(resolver, reader->element, writer->element, &AVRO_PATH_KEY(path, "*"));
		default:
			return resolve_scalars(resolver, reader, writer, path);
	}
}

static bool
resolve_types(Resolver *resolver, const AvroSchema *reader, const AvroSchema *writer, const AvroPath *path)
{
	bool ok;

	if (writer->kind == AVRO_UNION)
		return resolve_writer_union(resolver, reader, writer, path);
	if (reader->kind == AVRO_UNION)
	{
		int index = find_reader_branch(resolver, reader, writer, path);

		if (index < 0)
			return false;
		reader = reader->branches[index];
	}
	else if (match_types(resolver, reader, writer) == MATCH_NONE)
		return reject_types(resolver, reader, writer, path);

	avro_descend(&resolver->walk);
	ok = resolve_contents(resolver, reader, writer, path);
	resolver->walk.depth--;
	return ok;
}

bool
avro_can_read(const AvroSchema *reader, const AvroSchema *writer, AvroViolation *violation)
{
	HASHCTL options = {
		.keysize = sizeof(RecordPair), .entrysize = sizeof(RecordPair), .hcxt = CurrentMemoryContext};
	Resolver resolver = {
		.walk = {.subject = "comparison of Avro schemas",
				 .steps_left = AVRO_MAX_STEPS,
				 .violation = violation},
		.seen_pairs = hash_create("Avro record pairs", 64, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)};
	bool ok = resolve_types(&resolver, reader, writer, NULL);

	hash_destroy(resolver.seen_pairs);
	return ok;
}

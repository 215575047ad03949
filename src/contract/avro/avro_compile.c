/*
 * avro_compile.c
 *		Compiling an Avro schema from jsonb.
 *
 * One pass builds the types, in the order in which the specification defines their names.  Defaults are
 * encoded afterwards, because one may be of a record that is still being built.
 */
#include "postgres.h"

#include "compat.h"

#include <math.h>

#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/uuid.h"

#include "contract/avro/avro_internal.h"

#define NAME_START "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"
#define NAME_REST NAME_START "0123456789"

typedef struct NamedType
{
	char full_name[AVRO_MAX_NAME_LENGTH + 1];
	const AvroSchema *type;
	const AvroSchema *last_union; /* to detect a duplicate branch */
} NamedType;

typedef struct PendingDefault
{
	AvroField *field;
	const AvroPath *path;
} PendingDefault;

typedef struct Compiler
{
	AvroWalk walk;
	MemoryContext scratch; /* for data that the compiled schema does not reference */
	HTAB *names;
	List *defaults;
	const char *event_type;
} Compiler;

/* A value in the schema's document, and its path.  An absent attribute has a null item. */
typedef struct SchemaLocation
{
	JsonView item;
	const AvroPath *path;
	bool absent;
} SchemaLocation;

static const AvroLogicalType logical_types[] = {
	{"decimal", AVRO_BYTES, AVRO_DECIMAL},
	{"decimal", AVRO_FIXED, AVRO_DECIMAL},
	{"uuid", AVRO_STRING, AVRO_UUID},
	{"uuid", AVRO_FIXED, AVRO_UUID},
	{"date", AVRO_INT, AVRO_DATE},
	{"time-millis", AVRO_INT, AVRO_TIME, 3},
	{"time-micros", AVRO_LONG, AVRO_TIME, 6},
	{"timestamp-millis", AVRO_LONG, AVRO_TIMESTAMP, 3},
	{"timestamp-micros", AVRO_LONG, AVRO_TIMESTAMP, 6},
	{"timestamp-nanos", AVRO_LONG, AVRO_TIMESTAMP, 9},
	{"local-timestamp-millis", AVRO_LONG, AVRO_LOCAL_TIMESTAMP, 3},
	{"local-timestamp-micros", AVRO_LONG, AVRO_LOCAL_TIMESTAMP, 6},
	{"local-timestamp-nanos", AVRO_LONG, AVRO_LOCAL_TIMESTAMP, 9},
};

static const AvroSchema *compile_type(Compiler *compiler, SchemaLocation location, const char *name_space);

#define report_invalid_schema(location, hint, ...)                                                           \
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),                                                 \
			errmsg("invalid Avro schema at \"%s\": %s", avro_format_path((location).path),                   \
				   psprintf(__VA_ARGS__)),                                                                   \
			errhint("%s", hint))

#define SPECIFICATION_HINT "Write the schema as the Avro specification describes."

static SchemaLocation
make_child_location(Compiler *compiler, AvroPath step, JsonView item)
{
	AvroPath *path = MemoryContextAlloc(compiler->scratch, sizeof(AvroPath));

	avro_consume_steps(&compiler->walk, 1);
	*path = step;
	return (SchemaLocation){item, path};
}

static SchemaLocation
get_attribute(Compiler *compiler, SchemaLocation object, const char *name)
{
	AvroPath step = AVRO_PATH_KEY(object.path, name);
	JsonView value = {KIND_NULL};
	bool found = json_view_find(object.item, step.key, &value);
	SchemaLocation location = make_child_location(compiler, step, value);

	location.absent = !found;
	return location;
}

static bool
is_null(SchemaLocation location)
{
	return location.item.kind == KIND_NULL;
}

static void
expect_kind(SchemaLocation location, JsonKind kind, const char *expected)
{
	if (location.item.kind != kind)
		report_invalid_schema(location, SPECIFICATION_HINT,
							  location.absent ? "%s is required" : "expected %s", expected);
}

/* The elements of an array. */
static SchemaLocation *
get_elements(Compiler *compiler, SchemaLocation array, int *count)
{
	JsonbCursor cursor;
	SchemaLocation *locations;

	expect_kind(array, KIND_ARRAY, "an array");
	cursor = json_view_open_cursor(array.item);
	*count = json_view_get_count(array.item);
	locations = MemoryContextAlloc(compiler->scratch, sizeof(SchemaLocation) * *count);
	for (int i = 0; i < *count; i++)
		locations[i] = make_child_location(compiler, AVRO_PATH_INDEX(array.path, i), json_view_next(&cursor));
	return locations;
}

static void
check_name_length(SchemaLocation location, size_t len)
{
	if (len > AVRO_MAX_NAME_LENGTH)
		report_invalid_schema(location, "Use a shorter name or namespace.", "a name is longer than %d bytes",
							  AVRO_MAX_NAME_LENGTH);
}

static char *
read_string(SchemaLocation location)
{
	expect_kind(location, KIND_STRING, "a string");
	check_name_length(location, location.item.len);
	return pnstrdup(location.item.data, location.item.len);
}

static int
read_integer(SchemaLocation location, int min, int max)
{
	double value;

	expect_kind(location, KIND_NUMBER, "a number");
	value =
		DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, PointerGetDatum(location.item.data)));
	if (value < min || value > max || value != floor(value))
		report_invalid_schema(location, SPECIFICATION_HINT, "expected a whole number from %d to %d", min,
							  max);
	return (int) value;
}

static char *
read_name(SchemaLocation location, bool allow_dots)
{
	char *name = read_string(location);

	for (const char *part = name; *part != '\0' && strchr(NAME_START, *part) != NULL; part++)
	{
		part += strspn(part, NAME_REST);
		if (*part == '\0')
			return name;
		if (*part != '.' || !allow_dots)
			break;
	}
	report_invalid_schema(location,
						  "A name has only letters, digits and \"_\", and does not start with a digit.",
						  "\"%s\" is not a valid name", name);
}

static char *
qualify_name(char *name, const char *name_space)
{
	char full_name[2 * (AVRO_MAX_NAME_LENGTH + 1)];

	if (*name_space == '\0' || strchr(name, '.') != NULL)
		return name;
	snprintf(full_name, sizeof(full_name), "%s.%s", name_space, name);
	return pstrdup(full_name);
}

static List *
read_aliases(Compiler *compiler, SchemaLocation owner, const char *name_space)
{
	SchemaLocation array = get_attribute(compiler, owner, "aliases");
	int count = 0;
	SchemaLocation *locations = is_null(array) ? NULL : get_elements(compiler, array, &count);
	List *aliases = NIL;

	for (int i = 0; i < count; i++)
	{
		char *alias = qualify_name(read_string(locations[i]), name_space);

		/* A leading dot means the null namespace. */
		aliases = lappend(aliases, alias + (*alias == '.'));
	}
	return aliases;
}

/* The kind with this name, up to "last", or -1. */
static int
find_kind(const char *name, AvroKind last)
{
	for (int kind = 0; kind <= (int) last; kind++)
		if (strcmp(name, avro_kind_names[kind]) == 0)
			return kind;
	return -1;
}

static NamedType *
find_name(Compiler *compiler, const char *name)
{
	return strlen(name) > AVRO_MAX_NAME_LENGTH ? NULL : hash_search(compiler->names, name, HASH_FIND, NULL);
}

/* Set and register the names of a record, enum or fixed, and return its namespace. */
static const char *
define_name(Compiler *compiler, AvroSchema *type, SchemaLocation location, const char *name_space)
{
	SchemaLocation name = get_attribute(compiler, location, "name");
	SchemaLocation declared_namespace = get_attribute(compiler, location, "namespace");
	const char *dot;
	NamedType *entry;
	bool found;

	if (!is_null(declared_namespace))
		name_space = declared_namespace.item.len == 0 ? read_string(declared_namespace)
													  : read_name(declared_namespace, true);
	type->full_name = qualify_name(read_name(name, true), name_space);
	check_name_length(name, strlen(type->full_name));
	dot = strrchr(type->full_name, '.');
	type->short_name = dot != NULL ? dot + 1 : type->full_name;
	name_space = dot != NULL ? pnstrdup(type->full_name, dot - type->full_name) : "";
	type->aliases = read_aliases(compiler, location, name_space);

	entry = hash_search(compiler->names, type->full_name, HASH_ENTER, &found);
	if (found || find_kind(type->full_name, AVRO_STRING) >= 0)
		report_invalid_schema(name, "Define a type once, and refer to it by name after that.",
							  "the type \"%s\" is already defined", type->full_name);
	entry->type = type;
	entry->last_union = NULL;
	return name_space;
}

static int
compare_members(const void *a, const void *b)
{
	return json_key_compare(((const AvroMember *) a)->name, ((const AvroMember *) b)->name);
}

static void
sort_members(AvroSchema *type, SchemaLocation location)
{
	qsort(type->members, type->count, sizeof(AvroMember), compare_members);
	for (int i = 1; i < type->count; i++)
		if (compare_members(&type->members[i - 1], &type->members[i]) == 0)
			report_invalid_schema(location, "Remove or rename one of them.", "\"%s\" appears twice",
								  type->members[i].name.data);
}

static void
compile_field(Compiler *compiler, AvroField *field, SchemaLocation location, const char *name_space)
{
	SchemaLocation default_value;

	expect_kind(location, KIND_OBJECT, "an object");
	field->name = bytes_of_cstring(read_name(get_attribute(compiler, location, "name"), false));
	field->aliases = read_aliases(compiler, location, "");
	field->type = compile_type(compiler, get_attribute(compiler, location, "type"), name_space);

	default_value = get_attribute(compiler, location, "default");
	field->default_json = default_value.item;
	field->has_default = !default_value.absent;
	if (field->has_default)
	{
		MemoryContext old_context = MemoryContextSwitchTo(compiler->scratch);
		PendingDefault *pending = palloc(sizeof(PendingDefault));

		*pending = (PendingDefault){field, default_value.path};
		compiler->defaults = lappend(compiler->defaults, pending);
		MemoryContextSwitchTo(old_context);
	}
}

static void
compile_record(Compiler *compiler, AvroSchema *type, SchemaLocation location, const char *name_space)
{
	SchemaLocation array = get_attribute(compiler, location, "fields");
	SchemaLocation *fields = get_elements(compiler, array, &type->count);

	type->is_event_record = strcmp(type->full_name, compiler->event_type) == 0 ||
							strcmp(type->short_name, compiler->event_type) == 0;
	type->fields = palloc0(sizeof(AvroField) * type->count);
	type->members = palloc(sizeof(AvroMember) * type->count);
	for (int i = 0; i < type->count; i++)
	{
		compile_field(compiler, &type->fields[i], fields[i], name_space);
		type->members[i] = (AvroMember){type->fields[i].name, i};
	}
	sort_members(type, array);
}

static void
compile_enum(Compiler *compiler, AvroSchema *type, SchemaLocation location)
{
	SchemaLocation array = get_attribute(compiler, location, "symbols");
	SchemaLocation *symbols = get_elements(compiler, array, &type->count);
	SchemaLocation default_symbol = get_attribute(compiler, location, "default");

	type->members = palloc(sizeof(AvroMember) * type->count);
	for (int i = 0; i < type->count; i++)
		type->members[i] = (AvroMember){bytes_of_cstring(read_name(symbols[i], false)), i};
	sort_members(type, array);

	type->has_default_symbol = !is_null(default_symbol);
	if (type->has_default_symbol && avro_find_member(type, bytes_of_cstring(read_string(default_symbol))) < 0)
		report_invalid_schema(default_symbol, "Add it to \"symbols\", or choose another.",
							  "the default is not one of the symbols");
}

static void
compile_decimal(Compiler *compiler, AvroSchema *type, SchemaLocation location)
{
	SchemaLocation scale = get_attribute(compiler, location, "scale");
	double digits = AVRO_MAX_PRECISION;

	if (type->kind == AVRO_FIXED)
		digits = Min(digits, ((double) type->count * BITS_PER_BYTE - 1) * log10(2));
	type->precision = read_integer(get_attribute(compiler, location, "precision"), 1, (int) digits);
	type->scale = is_null(scale) ? 0 : read_integer(scale, 0, type->precision);
}

/* As the specification says, a logical type that is unknown, or on the wrong type, is ignored. */
static void
compile_logical_type(Compiler *compiler, AvroSchema *type, SchemaLocation location)
{
	SchemaLocation name = get_attribute(compiler, location, "logicalType");
	Bytes text = name.item.kind == KIND_STRING ? json_view_get_string(name.item) : NULL_BYTES;

	/* Ignoring this one would send a number's text to readers that expect its binary form. */
	if (bytes_equal(text, bytes_of_cstring("big-decimal")))
		report_invalid_schema(name, "Use \"decimal\", with a precision and a scale.",
							  "big-decimal is not supported");

	for (size_t i = 0; i < lengthof(logical_types); i++)
	{
		const AvroLogicalType *logical = &logical_types[i];

		if (logical->kind != type->kind || !bytes_equal(text, bytes_of_cstring(logical->name)) ||
			(logical->logical_kind == AVRO_UUID && type->kind == AVRO_FIXED && type->count != UUID_LEN))
			continue;
		type->logical = logical;
		if (logical->logical_kind == AVRO_DECIMAL)
			compile_decimal(compiler, type, location);
	}
}

static AvroSchema *
make_type(AvroKind kind)
{
	AvroSchema *type = palloc0(sizeof(AvroSchema));

	type->kind = kind;
	return type;
}

static const AvroSchema *
compile_union(Compiler *compiler, SchemaLocation location, const char *name_space)
{
	AvroSchema *type = make_type(AVRO_UNION);
	SchemaLocation *branches = get_elements(compiler, location, &type->count);
	bool has_kind[AVRO_UNION + 1] = {false};

	type->branches = (const AvroSchema **) palloc(sizeof(AvroSchema *) * type->count);
	for (int i = 0; i < type->count; i++)
	{
		if (branches[i].item.kind == KIND_ARRAY)
			report_invalid_schema(branches[i], "Merge the two unions.", "a union cannot contain a union");
		type->branches[i] = compile_type(compiler, branches[i], name_space);
	}

	for (int i = 0; i < type->count; i++)
	{
		const AvroSchema *branch = type->branches[i];
		NamedType *named = branch->full_name != NULL ? find_name(compiler, branch->full_name) : NULL;

		if (named != NULL ? named->last_union == type : has_kind[branch->kind])
			report_invalid_schema(branches[i], "Remove one of them, or wrap it in a record.",
								  "the union has %s twice",
								  named != NULL ? branch->full_name : avro_kind_names[branch->kind]);
		has_kind[branch->kind] = true;
		if (named != NULL)
			named->last_union = type;
	}
	avro_index_kinds(type);
	return type;
}

static const AvroSchema *
compile_reference(Compiler *compiler, SchemaLocation location, char *name, const char *name_space)
{
	char *full_name = qualify_name(name, name_space);
	const NamedType *named = find_name(compiler, full_name);

	if (named == NULL)
		named = find_name(compiler, name);
	if (named == NULL)
		report_invalid_schema(
			location,
			find_kind(name, AVRO_MAP) >= 0
				? "Write this type as an object, such as {\"type\": \"array\", \"items\": \"string\"}."
				: "Use null, boolean, int, long, float, double, bytes, string, or a type defined earlier in the schema.",
			"unknown type \"%s\"", name);
	pfree(full_name);
	return named->type;
}

static const AvroSchema *
compile_definition(Compiler *compiler, AvroKind kind, SchemaLocation location, const char *name_space)
{
	AvroSchema *type = make_type(kind);

	if (kind == AVRO_RECORD || kind == AVRO_ENUM || kind == AVRO_FIXED)
		name_space = define_name(compiler, type, location, name_space);
	if (kind == AVRO_FIXED)
		type->count = read_integer(get_attribute(compiler, location, "size"), 0, PG_INT32_MAX);
	if (location.item.kind == KIND_OBJECT)
		compile_logical_type(compiler, type, location);

	/* A union among the record's own fields may refer to the record, and needs type->accepts. */
	avro_index_kinds(type);

	avro_descend(&compiler->walk);
	if (kind == AVRO_RECORD)
		compile_record(compiler, type, location, name_space);
	else if (kind == AVRO_ENUM)
		compile_enum(compiler, type, location);
	else if (kind == AVRO_ARRAY || kind == AVRO_MAP)
		type->element = compile_type(
			compiler, get_attribute(compiler, location, kind == AVRO_ARRAY ? "items" : "values"), name_space);
	compiler->walk.depth--;
	return type;
}

static const AvroSchema *
compile_type(Compiler *compiler, SchemaLocation location, const char *name_space)
{
	bool is_object = location.item.kind == KIND_OBJECT;
	SchemaLocation name_location = is_object ? get_attribute(compiler, location, "type") : location;
	char *name;
	int kind;

	if (location.item.kind == KIND_ARRAY)
		return compile_union(compiler, location, name_space);

	expect_kind(name_location, KIND_STRING, "the name of a type");
	name = read_string(name_location);
	kind = find_kind(name, is_object ? AVRO_MAP : AVRO_STRING);
	return kind < 0 ? compile_reference(compiler, name_location, name, name_space)
					: compile_definition(compiler, kind, location, name_space);
}

static void
encode_defaults(Compiler *compiler)
{
	MemoryContext old_context = MemoryContextSwitchTo(compiler->scratch);
	AvroViolation violation;
	AvroEncoder encoder =
		avro_make_encoder(makeStringInfo(), "default in Avro schema", AVRO_MAX_STEPS, &violation);
	ListCell *cell;

	encoder.in_default = true;
	foreach (cell, compiler->defaults)
	{
		const PendingDefault *pending = lfirst(cell);
		AvroField *field = pending->field;
		char *copy;

		resetStringInfo(encoder.out);
		if (!avro_encode_item(&encoder, field->type, field->default_json, pending->path))
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid Avro schema at \"%s\": %s", violation.path, violation.rule),
				errhint(
					"A default must be a value of its field's type. To allow null, make the type a union with \"null\"."));

		copy = MemoryContextAlloc(old_context, encoder.out->len);
		memcpy(copy, encoder.out->data, encoder.out->len);
		field->encoded_default = bytes_of(copy, encoder.out->len);
	}
	MemoryContextSwitchTo(old_context);
}

AvroSchema *
avro_compile(Jsonb *document, const char *event_type)
{
	Compiler compiler = {.walk = {.subject = "Avro schema", .steps_left = AVRO_MAX_STEPS},
						 .event_type = event_type};
	HASHCTL options = {.keysize = AVRO_MAX_NAME_LENGTH + 1, .entrysize = sizeof(NamedType)};
	const AvroSchema *schema;

	if (VARSIZE(document) > AVRO_MAX_SCHEMA_SIZE)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("Avro schema is too large"),
				errdetail("The limit is %d bytes of jsonb.", AVRO_MAX_SCHEMA_SIZE),
				errhint("Remove its \"doc\" attributes, or split the event type."));

	compiler.scratch = AllocSetContextCreate(CurrentMemoryContext, "Avro compiler", ALLOCSET_DEFAULT_SIZES);
	options.hcxt = compiler.scratch;
	compiler.names = hash_create("Avro names", 16, &options, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);

	schema = compile_type(&compiler, (SchemaLocation){json_view_of(document), NULL}, "");
	encode_defaults(&compiler);

	MemoryContextDelete(compiler.scratch);
	return unconstify(AvroSchema *, schema);
}

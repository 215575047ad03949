/*
 * connect_type.c
 *		A column's values as Debezium, with its default settings, hands them to Kafka Connect.
 *
 * A type that is not listed here goes as a string of its text.
 */
#include "postgres.h"

#include "compat.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "attach/connect_type.h"
#include "attach/decimal.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_type.h"
#include "common/int.h"
#include "common/shortest_dec.h"
#include "emit/convert.h"
#include "emit/expansion.h"
#include "format/wire_json.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#define MILLISECOND_PRECISION 3
#define MONEY_SCALE 2
#define USECS_PER_MONTH (USECS_PER_DAY * 1461 / 48) /* a twelfth of 365.25 days */

/* How a value's text becomes JSON. */
typedef enum JsonForm
{
	JSON_BARE,
	JSON_STRING,
	JSON_FLOAT,	 /* bare if finite */
	JSON_DECIMAL /* not from the text */
} JsonForm;

typedef Bytes (*TextFunction)(const ConnectType *type, Datum value);

typedef struct TypeRule
{
	Oid type;
	bool (*applies)(int32 typmod); /* NULL: to any */
	TextFunction text;
	JsonForm form;
	const char *connect_type;
	const char *logical_name;
	const char *placeholder; /* what the schema gives for a DEFAULT that is no constant */
} TypeRule;

static bool
has_millisecond_precision(int32 typmod)
{
	return typmod >= 0 && typmod <= MILLISECOND_PRECISION;
}

static bool
has_scale(int32 typmod)
{
	return typmod >= VARHDRSZ;
}

/* The scale is a signed number of 11 bits. */
static int
get_scale(const ConnectType *type)
{
	return type->type == MONEYOID ? MONEY_SCALE : (((type->typmod - VARHDRSZ) & 0x7ff) ^ 1024) - 1024;
}

static Bytes
format_integer(int64 number)
{
	char *text = palloc(MAXINT8LEN + 1);

	return bytes_of(text, pg_lltoa(number, text));
}

static Bytes
format_stored(const ConnectType *type, Datum value)
{
	return convert_text(bytes_of_datum(value));
}

static Bytes
format_output(const ConnectType *type, Datum value)
{
	bool binary;

	return convert_key(value, type->type, &binary);
}

static Bytes
format_jsonb(const ConnectType *type, Datum value)
{
	return convert_text(expansion_format_jsonb(DatumGetJsonbP(value)));
}

static Bytes
format_boolean(const ConnectType *type, Datum value)
{
	return DatumGetBool(value) ? LITERAL("true") : LITERAL("false");
}

static Bytes
base64_text(const ConnectType *type, Datum value)
{
	StringInfo out = makeStringInfo();

	wire_append_base64(out, bytes_of_datum(value));
	return wire_get_contents(out);
}

static Bytes
format_float(const ConnectType *type, Datum value)
{
	char *text = type->type == FLOAT4OID ? float_to_shortest_decimal(DatumGetFloat4(value))
										 : double_to_shortest_decimal(DatumGetFloat8(value));
	Decimal decimal;

	return decimal_parse(text, &decimal) ? decimal_format_float(decimal) : bytes_of_cstring(text);
}

/* False for what a BigDecimal cannot hold, which goes as null. */
static bool
read_decimal(const ConnectType *type, Datum value, Decimal *decimal)
{
	bool money = type->type == MONEYOID;

	if (!decimal_parse(DatumGetCString(DirectFunctionCall1(money ? int8out : numeric_out, value)), decimal))
		return false;
	if (money)
		decimal->scale = MONEY_SCALE;
	else
		decimal_trim(decimal, has_scale(type->typmod) ? get_scale(type) : 0);
	return true;
}

static Bytes
format_decimal(const ConnectType *type, Datum value)
{
	Decimal decimal;

	return read_decimal(type, value, &decimal) ? decimal_format_exact(decimal) : NULL_BYTES;
}

static Bytes
format_variable_decimal(const ConnectType *type, Datum value)
{
	StringInfo out = makeStringInfo();
	Decimal decimal;

	if (!read_decimal(type, value, &decimal))
		return NULL_BYTES;
	appendStringInfo(out, "{\"scale\":%d,\"value\":", decimal.scale);
	wire_append_field(out, decimal_encode_unscaled(decimal), true);
	appendStringInfoChar(out, '}');
	return wire_get_contents(out);
}

static Bytes
format_date(const ConnectType *type, Datum value)
{
	DateADT date = DatumGetDateADT(value);

	return format_integer(DATE_NOT_FINITE(date) ? date
												: (int64) date + POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE);
}

static Bytes
format_time(const ConnectType *type, Datum value)
{
	return format_integer(DatumGetTimeADT(value) / (has_millisecond_precision(type->typmod) ? 1000 : 1));
}

/* In UTC, without trailing zeros. */
static Bytes
format_zoned_time(const ConnectType *type, Datum value)
{
	const TimeTzADT *zoned = DatumGetTimeTzADTP(value);
	TimeADT time = (zoned->time + zoned->zone * USECS_PER_SEC + USECS_PER_DAY) % USECS_PER_DAY;

	return bytes_of_cstring(
		psprintf("%sZ", DatumGetCString(DirectFunctionCall1(time_out, TimeADTGetDatum(time)))));
}

static Bytes
format_timestamp(const ConnectType *type, Datum value)
{
	Timestamp time = DatumGetTimestamp(value);
	int64 unit = has_millisecond_precision(type->typmod) ? 1000 : 1;
	int64 number;

	if (TIMESTAMP_NOT_FINITE(time))
		return format_integer(time);
	if (pg_add_s64_overflow(time / unit, UNIX_EPOCH_MICROS / unit, &number))
		number = PG_INT64_MAX;
	return format_integer(number);
}

/* With as many decimals as the column has. */
static Bytes
format_zoned_timestamp(const ConnectType *type, Datum value)
{
	TimestampTz time = DatumGetTimestampTz(value);
	StringInfo out;

	if (TIMESTAMP_NOT_FINITE(time))
		return time < 0 ? LITERAL("-infinity") : LITERAL("infinity");
	out = makeStringInfo();
	wire_append_time(out, time);
	if (type->typmod >= 0)
	{
		out->len -= MAX_TIMESTAMP_PRECISION - type->typmod + (type->typmod == 0);
		out->data[out->len - 1] = 'Z';
	}
	return wire_get_contents(out);
}

static Bytes
format_interval(const ConnectType *type, Datum value)
{
	const Interval *interval = DatumGetIntervalP(value);
	int64 months;
	int64 days;
	int64 micros;

	if (pg_mul_s64_overflow(interval->month, USECS_PER_MONTH, &months) ||
		pg_mul_s64_overflow(interval->day, USECS_PER_DAY, &days) ||
		pg_add_s64_overflow(months, days, &micros) || pg_add_s64_overflow(micros, interval->time, &micros))
		micros = (double) interval->month * DAYS_PER_MONTH + interval->day < 0 ? PG_INT64_MIN : PG_INT64_MAX;
	return format_integer(micros);
}

static void
append_elements(StringInfo out, const ConnectType *type, ArrayIterator elements, const int *sizes, int depth)
{
	check_stack_depth();
	appendStringInfoChar(out, '[');
	for (int i = 0; depth > 0 && i < sizes[0]; i++)
	{
		NullableDatum element;

		CHECK_FOR_INTERRUPTS();
		if (i > 0)
			appendStringInfoChar(out, ',');
		if (depth > 1)
			append_elements(out, type, elements, sizes + 1, depth - 1);
		else if (array_iterate(elements, &element.value, &element.isnull))
			connect_type_append(out, type, element);
		expansion_check_size(out->len);
	}
	appendStringInfoChar(out, ']');
}

static Bytes
format_array(const ConnectType *type, Datum value)
{
	ArrayType *array = DatumGetArrayTypeP(value);
	StringInfo out = makeStringInfo();

	append_elements(out, type->element, array_create_iterator(array, 0, NULL), ARR_DIMS(array),
					ARR_NDIM(array));
	return wire_get_contents(out);
}

#define DATA "io.debezium.data."
#define TIME "io.debezium.time."
#define DECIMAL "org.apache.kafka.connect.data.Decimal"

/* The first that applies.  The last is for every other type. */
static const TypeRule rules[] = {
	{TEXTOID, NULL, format_stored, JSON_STRING, "string", NULL, ""},
	{UUIDOID, NULL, format_output, JSON_STRING, "string", DATA "Uuid",
	 "00000000-0000-0000-0000-000000000000"},
	{JSONOID, NULL, format_stored, JSON_STRING, "string", DATA "Json", "{}"},
	{JSONBOID, NULL, format_jsonb, JSON_STRING, "string", DATA "Json", "{}"},
	{XMLOID, NULL, format_stored, JSON_STRING, "string", DATA "Xml", NULL},
	{ANYENUMOID, NULL, format_output, JSON_STRING, "string", DATA "Enum", NULL},
	{BYTEAOID, NULL, base64_text, JSON_STRING, "bytes", NULL, NULL},
	{BOOLOID, NULL, format_boolean, JSON_BARE, "boolean", NULL, "false"},
	{INT2OID, NULL, format_output, JSON_BARE, "int16", NULL, "0"},
	{INT4OID, NULL, format_output, JSON_BARE, "int32", NULL, "0"},
	{INT8OID, NULL, format_output, JSON_BARE, "int64", NULL, "0"},
	{OIDOID, NULL, format_output, JSON_BARE, "int64", NULL, NULL},
	{FLOAT4OID, NULL, format_float, JSON_FLOAT, "float", NULL, "0"},
	{FLOAT8OID, NULL, format_float, JSON_FLOAT, "double", NULL, "0"},
	{MONEYOID, NULL, format_decimal, JSON_DECIMAL, "bytes", DECIMAL, NULL},
	{NUMERICOID, has_scale, format_decimal, JSON_DECIMAL, "bytes", DECIMAL, "0"},
	{NUMERICOID, NULL, format_variable_decimal, JSON_BARE, "struct", DATA "VariableScaleDecimal", NULL},
	{DATEOID, NULL, format_date, JSON_BARE, "int32", TIME "Date", "1970-01-01"},
	{TIMEOID, has_millisecond_precision, format_time, JSON_BARE, "int32", TIME "Time", "00:00"},
	{TIMEOID, NULL, format_time, JSON_BARE, "int64", TIME "MicroTime", "00:00"},
	{TIMETZOID, NULL, format_zoned_time, JSON_STRING, "string", TIME "ZonedTime", "00:00+00"},
	{TIMESTAMPOID, has_millisecond_precision, format_timestamp, JSON_BARE, "int64", TIME "Timestamp",
	 "epoch"},
	{TIMESTAMPOID, NULL, format_timestamp, JSON_BARE, "int64", TIME "MicroTimestamp", "epoch"},
	{TIMESTAMPTZOID, NULL, format_zoned_timestamp, JSON_STRING, "string", TIME "ZonedTimestamp", "epoch"},
	{INTERVALOID, NULL, format_interval, JSON_BARE, "int64", TIME "MicroDuration", "0"},
	{ANYARRAYOID, NULL, format_array, JSON_BARE, "array", NULL, NULL},
	{InvalidOid, NULL, format_output, JSON_STRING, "string", NULL, NULL},
};

static const TypeRule *
find_rule(const ConnectType *type)
{
	Oid kind = type->element ? ANYARRAYOID : (type_is_enum(type->type) ? ANYENUMOID : type->type);
	const TypeRule *rule = rules;

	while (OidIsValid(rule->type) && (rule->type != kind || (rule->applies && !rule->applies(type->typmod))))
		rule++;
	return rule;
}

static int
compare_labels(const ListCell *a, const ListCell *b)
{
	float4 first = ((Form_pg_enum) lfirst(a))->enumsortorder;
	float4 second = ((Form_pg_enum) lfirst(b))->enumsortorder;

	return (first > second) - (first < second);
}

static Bytes
list_labels(Oid type)
{
	CatCList *catalog = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type));
	StringInfo out = makeStringInfo();
	List *labels = NIL;
	ListCell *cell;

	for (int i = 0; i < catalog->n_members; i++)
		labels = lappend(labels, GETSTRUCT(&catalog->members[i]->tuple));
	list_sort(labels, compare_labels);
	foreach (cell, labels)
		appendStringInfo(out, "%s%s", foreach_current_index(cell) > 0 ? "," : "",
						 NameStr(((Form_pg_enum) lfirst(cell))->enumlabel));
	ReleaseSysCacheList(catalog);
	return convert_text(wire_get_contents(out));
}

static void
append_parameters(StringInfo out, const ConnectType *type)
{
	if (type->rule->type == ANYENUMOID)
	{
		appendStringInfoString(out, ",\"parameters\":{\"allowed\":");
		wire_append_string(out, list_labels(type->type));
		appendStringInfoChar(out, '}');
	}
	else if (type->rule->form == JSON_DECIMAL)
	{
		appendStringInfo(out, ",\"parameters\":{\"scale\":\"%d\"", get_scale(type));
		if (type->type == NUMERICOID)
			appendStringInfo(out, ",\"connect.decimal.precision\":\"%d\"", (type->typmod - VARHDRSZ) >> 16);
		appendStringInfoChar(out, '}');
	}
	else if (type->type == NUMERICOID)
		appendStringInfoString(out, ",\"doc\":\"Variable scaled decimal\"");
}

/* Only PostgreSQL's own casts of a literal are evaluated: no user's code may run on an insert's behalf. */
static bool
is_literal(Node *node)
{
	check_stack_depth();
	if (IsA(node, RelabelType))
		return is_literal((Node *) castNode(RelabelType, node)->arg);
	if (IsA(node, FuncExpr))
	{
		FuncExpr *call = castNode(FuncExpr, node);

		return call->funcformat != COERCE_EXPLICIT_CALL && call->funcformat != COERCE_SQL_SYNTAX &&
			   call->funcid < FirstGenbkiObjectId && is_literal(linitial(call->args));
	}
	return IsA(node, Const);
}

Const *
connect_evaluate_literal(Node *expression)
{
	if (IsA(expression, CoerceToDomain))
		expression = (Node *) castNode(CoerceToDomain, expression)->arg;
	if (is_literal(expression))
		expression = eval_const_expressions(NULL, expression);
	return IsA(expression, Const) ? (Const *) expression : NULL;
}

static NullableDatum
get_schema_default(const ConnectType *type, Node *fallback)
{
	const Const *literal;
	Oid input;
	Oid parameter;

	if (fallback == NULL || type->type == BYTEAOID || type->element)
		return (NullableDatum){.isnull = true};
	literal = connect_evaluate_literal(fallback);
	if (literal)
		return (NullableDatum){literal->constvalue, literal->constisnull};
	if (type->rule->placeholder == NULL)
		return (NullableDatum){.isnull = true};

	getTypeInputInfo(type->type, &input, &parameter);
	return (NullableDatum){
		OidInputFunctionCall(input, unconstify(char *, type->rule->placeholder), parameter, type->typmod)};
}

static Bytes
write_schema(const ConnectType *type, bool optional, NullableDatum fallback)
{
	StringInfo out = makeStringInfo();

	appendStringInfo(out, "{\"type\":\"%s\"", type->rule->connect_type);
	if (type->element)
	{
		appendStringInfoString(out, ",\"items\":");
		wire_append(out, type->element->schema);
	}
	else if (type->rule->text == format_variable_decimal)
		appendStringInfoString(out,
							   ",\"fields\":[{\"type\":\"int32\",\"optional\":false,\"field\":\"scale\"},"
							   "{\"type\":\"bytes\",\"optional\":false,\"field\":\"value\"}]");
	appendStringInfo(out, ",\"optional\":%s", optional ? "true" : "false");
	if (type->rule->logical_name)
		appendStringInfo(out, ",\"name\":\"%s\",\"version\":1", type->rule->logical_name);
	append_parameters(out, type);
	if (!fallback.isnull)
	{
		appendStringInfoString(out, ",\"default\":");
		connect_type_append(out, type, fallback);
	}
	appendStringInfoChar(out, '}');
	return wire_get_contents(out);
}

static bool
is_required_domain(Oid type)
{
	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
	bool required;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);
	required = ((Form_pg_type) GETSTRUCT(tuple))->typnotnull;
	ReleaseSysCache(tuple);
	return required;
}

ConnectType *
connect_type_make(Oid type, int32 typmod, bool optional, Node *fallback)
{
	ConnectType *made = palloc0(sizeof(ConnectType));
	Oid element;

	check_stack_depth();
	made->typmod = typmod;
	made->type = getBaseTypeAndTypmod(type, &made->typmod);
	if (made->type == BPCHAROID || (made->type != XMLOID && IsBinaryCoercible(made->type, TEXTOID)))
		made->type = TEXTOID;
	element = get_element_type(made->type);
	if (OidIsValid(element))
		made->element = connect_type_make(element, made->typmod, true, NULL);
	made->rule = find_rule(made);
	made->schema =
		write_schema(made, optional && !is_required_domain(type), get_schema_default(made, fallback));
	return made;
}

Bytes
connect_type_format_value(const ConnectType *type, NullableDatum value)
{
	return value.isnull ? NULL_BYTES : type->rule->text(type, value.value);
}

void
connect_type_append(StringInfo out, const ConnectType *type, NullableDatum value)
{
	JsonForm form = type->rule->form;
	Decimal decimal;
	Bytes text;

	if (form == JSON_DECIMAL && !value.isnull && read_decimal(type, value.value, &decimal))
	{
		wire_append_field(out, decimal_encode_unscaled(decimal), true);
		return;
	}
	text = connect_type_format_value(type, value);
	if (text.data == NULL || form == JSON_STRING ||
		(form == JSON_FLOAT && !isdigit((unsigned char) text.data[text.len - 1])))
		wire_append_field(out, text, false);
	else
		wire_append(out, text);
}

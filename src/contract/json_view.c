/*
 * json_view.c
 *		Looking up, ordering and naming jsonb values in place.
 */
#include "postgres.h"
#include "compat.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "contract/json_schema/json_number.h"
#include "contract/json_view.h"

#define MAX_SHOWN_KEY_BYTES 100

/* "number" must precede "integer", which it includes. */
static const struct
{
	const char *name;
	int kinds;
} type_names[] = {
	{"object", KIND_OBJECT},   {"array", KIND_ARRAY},	  {"string", KIND_STRING}, {"number", KIND_NUMBER},
	{"integer", KIND_INTEGER}, {"boolean", KIND_BOOLEAN}, {"null", KIND_NULL},
};

JsonView
json_view_get_child(JsonView view, int index)
{
	JsonbCursor cursor = json_view_open_cursor(view);

	cursor.entry += index;
	cursor.offset = getJsonbOffset(json_view_get_container(view), index);
	return json_view_next(&cursor);
}

bool
json_view_find(JsonView object, Bytes key, JsonView *value)
{
	int low = 0;
	int high = json_view_get_count(object);

	while (low < high)
	{
		int middle = low + (high - low) / 2;
		int order = json_key_compare(key, json_view_get_string(json_view_get_child(object, middle)));

		if (order == 0)
		{
			if (value)
				*value = json_view_get_child(object, json_view_get_count(object) + middle);
			return true;
		}
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return false;
}

static int
compare_containers(JsonView a, JsonView b)
{
	JsonbCursor cursor_a = json_view_open_cursor(a);
	JsonbCursor cursor_b = json_view_open_cursor(b);
	int children = json_view_get_count(a) * (a.kind == KIND_OBJECT ? 2 : 1);
	int order = json_view_get_count(a) - json_view_get_count(b);

	check_stack_depth();
	for (int i = 0; order == 0 && i < children; i++)
		order = json_view_compare(json_view_next(&cursor_a), json_view_next(&cursor_b));
	return order;
}

int
json_view_compare(JsonView a, JsonView b)
{
	if (a.kind != b.kind)
		return (int) a.kind - (int) b.kind;
	switch (a.kind)
	{
		case KIND_STRING:
			return json_key_compare(json_view_get_string(a), json_view_get_string(b));
		case KIND_NUMBER:
		{
			JsonNumber x = json_number_of(a);
			JsonNumber y = json_number_of(b);

			return json_number_compare(&x, &y);
		}
		case KIND_ARRAY:
		case KIND_OBJECT:
			return compare_containers(a, b);
		default:
			return (int) a.len - (int) b.len;
	}
}

int
json_view_compare_indirect(const void *a, const void *b)
{
	CHECK_FOR_INTERRUPTS();
	return json_view_compare(*(const JsonView *) a, *(const JsonView *) b);
}

JsonView *
json_view_sort_items(JsonView array)
{
	int count = json_view_get_count(array);
	JsonView *items = palloc(sizeof(JsonView) * count);
	JsonbCursor cursor = json_view_open_cursor(array);

	for (int i = 0; i < count; i++)
		items[i] = json_view_next(&cursor);
	qsort(items, count, sizeof(JsonView), json_view_compare_indirect);
	return items;
}

char *
json_kinds_describe(int kinds)
{
	StringInfoData names;

	initStringInfo(&names);
	if (kinds & KIND_FRACTION)
		kinds |= KIND_NUMBER;
	for (size_t i = 0; i < lengthof(type_names); i++)
	{
		if ((kinds & type_names[i].kinds) != type_names[i].kinds)
			continue;
		appendStringInfo(&names, "%s%s", names.len > 0 ? " or " : "", type_names[i].name);
		kinds &= ~type_names[i].kinds;
	}
	return names.data;
}

int
json_kinds_parse(Bytes name)
{
	for (size_t i = 0; i < lengthof(type_names); i++)
		if (bytes_equal(name, bytes_of_cstring(type_names[i].name)))
			return type_names[i].kinds;
	return 0;
}

void
json_pointer_append(StringInfo pointer, Bytes key)
{
	int shown_len = pg_mbcliplen(key.data, key.len, MAX_SHOWN_KEY_BYTES);

	appendStringInfoChar(pointer, '/');
	for (int i = 0; i < shown_len; i++)
	{
		if (key.data[i] == '~' || key.data[i] == '/')
			appendStringInfoString(pointer, key.data[i] == '~' ? "~0" : "~1");
		else
			appendStringInfoChar(pointer, key.data[i]);
	}
	if (shown_len < key.len)
		appendStringInfoString(pointer, "...");
}

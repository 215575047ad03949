/*
 * contract.c
 *		The check of an event against the schemas that are registered for its type.
 */
#include "postgres.h"

#include "compat.h"

#include "contract/contract.h"
#include "contract/versions.h"
#include "mb/pg_wchar.h"
#include "util/jsonb_parse.h"

static const Bytes version_header = {"schema_version", sizeof("schema_version") - 1};

/* A branch of a union that is tried and abandoned may be larger than the result. */
#define AVRO_SIZE_MARGIN ((int64) 8 * 1024 * 1024)

static bool
encode_avro(const Outbox *outbox, const SchemaVersion *version, Jsonb *payload, Event *event)
{
	StringInfoData value;

	initStringInfo(&value);
	if (!avro_encode(version->avro, payload, &value, outbox->settings.max_event_size + AVRO_SIZE_MARGIN,
					 NULL))
		return false;
	if (version->registry_id != NO_REGISTRY_ID)
		avro_add_framing(version->avro, version->registry_id, &value);
	event->wire_value = bytes_of(value.data, value.len);
	return true;
}

/*
 * An event that was copied from an outbox already has the header.  It is replaced, or removed if version is
 * NULL.
 */
static void
set_version_header(Event *event, const SchemaVersion *version)
{
	StringInfoData headers;
	Bytes name;
	Bytes value;

	initStringInfo(&headers);
	while (event_pop_header(&event->headers, &name, &value))
		if (!bytes_equal(name, version_header))
			event_append_header(&headers, name, value);
	if (version)
		event_append_header(&headers, version_header, version->number_text);
	event->headers = headers.len > 0 ? bytes_of(headers.data, headers.len) : NULL_BYTES;
}

static Violation
get_first_violation(const SchemaVersion *version, const Event *event, Jsonb *payload)
{
	StringInfoData unused;
	AvroViolation avro_violation;

	if (event->payload.data == NULL)
		return (Violation){"", "NULL, while the setting \"tombstones\" is off"};
	if (payload == NULL)
		return (Violation){"", "not JSON that jsonb can hold"};
	if (version->json)
		return *(Violation *) linitial(json_schema_violations(version->json, payload, 1));
	initStringInfo(&unused);

	/* This fails where encode_avro() did, so within its size limit. */
	avro_encode(version->avro, payload, &unused, PG_INT64_MAX, &avro_violation);
	return (Violation){avro_violation.path, avro_violation.rule};
}

static pg_noinline void
report_violation(const Outbox *outbox, const Event *event, const List *versions, Jsonb *payload)
{
	const SchemaVersion *newest = linitial(versions);
	Violation violation = get_first_violation(newest, event, payload);
	char *event_type = pnstrdup(event->event_type.data, event->event_type.len);
	const char *hint =
		"Correct the payload, or register a schema that allows it with outbox_register_schema().";

	if (violation.over_limit)
		hint = OVER_LIMIT_HINT;
	else if (newest->avro && outbox->settings.validate != VALIDATE_ERROR)
		hint = "A payload that cannot be encoded in Avro is an error whatever the setting \"validate\" says.";

	/* JSON in place of Avro would stop every consumer of the topic. */
	ereport(outbox->settings.validate == VALIDATE_WARN && newest->json ? WARNING : ERROR,
			errcode(violation.over_limit ? ERRCODE_PROGRAM_LIMIT_EXCEEDED : ERRCODE_CHECK_VIOLATION),
			errmsg("payload of event type \"%s\" %s version %d of its schema",
				   pg_any_to_server(event_type, event->event_type.len, PG_UTF8),
				   violation.over_limit ? "cannot be checked against" : "violates", newest->number),
			errdetail("At \"%s\": %s.%s", violation.path, violation.rule,
					  list_length(versions) > 1 ? "  No older active version accepts it either." : ""),
			errhint("%s", hint));
}

/* An attached table's char(n) value is sent with its trailing spaces.  No registered name ends in a space. */
static inline Bytes
trim_padding(Bytes name)
{
	while (name.len > 0 && name.data[name.len - 1] == ' ')
		name.len--;
	return name;
}

void
contract_apply(const Outbox *outbox, Event *event, Jsonb *payload)
{
	const List *versions = versions_get_active(outbox, trim_padding(event->event_type));
	ListCell *cell;

	/* A tombstone has no payload to check. */
	if (versions == NIL || (event->payload.data == NULL && outbox->settings.tombstones))
		return;
	if (outbox->settings.validate == VALIDATE_OFF && ((SchemaVersion *) linitial(versions))->json)
		return;

	if (payload == NULL)
		payload = jsonb_parse(event->payload);
	foreach (cell, payload ? versions : NIL)
	{
		const SchemaVersion *version = lfirst(cell);

		if (version->json ? json_schema_accepts(version->json, payload)
						  : encode_avro(outbox, version, payload, event))
		{
			set_version_header(event, version);
			return;
		}
	}
	report_violation(outbox, event, versions, payload);
	set_version_header(event, NULL);
}

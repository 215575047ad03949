/*
 * settings.h
 *		An outbox's settings, which are the OPTIONS of its foreign table.
 */
#ifndef OUTBOX_CATALOG_SETTINGS_H
#define OUTBOX_CATALOG_SETTINGS_H

#include "nodes/pg_list.h"
#include "util/bytes.h"

/* A broker drops the connection over a request of 100 MiB, which would look like an outage. */
#define MAX_EVENT_SIZE_LIMIT (64 * 1024 * 1024)

typedef enum Delivery
{
	DELIVERY_AT_LEAST_ONCE,
	DELIVERY_EXACTLY_ONCE
} Delivery;

typedef enum OnReject
{
	ON_REJECT_HOLD_KEY,
	ON_REJECT_CONTINUE
} OnReject;

typedef enum Validate
{
	VALIDATE_ERROR,
	VALIDATE_WARN,
	VALIDATE_OFF
} Validate;

#define INDEX_ID 0x01
#define INDEX_AGGREGATE_ID 0x02

typedef struct CreateTopics
{
	int partitions; /* -1: the broker's default */
	int replication_factor;
	List *config; /* of DefElem */
} CreateTopics;

/* "None" is NULL or 0. */
typedef struct OutboxSettings
{
	char *cluster;
	char *topic;
	char *allowed_topics;
	CreateTopics *create_topics;
	int delivery;	 /* Delivery */
	int on_reject;	 /* OnReject */
	int64 retention; /* microseconds */
	int indexes;	 /* INDEX_ bits */
	char *archive;	 /* a table's name, as in SQL */
	int64 max_event_size;
	int64 max_size;
	bool tombstones;
	int validate;	   /* Validate */
	int format;		   /* WireFormat */
	int key_format;	   /* WireFormat */
	Bytes type_header; /* UTF-8 */
	Bytes time_header;
	char *operators; /* the name of a role */
} OutboxSettings;

typedef struct Setting
{
	const char *name;
	const char *default_value;

	/* Stores the value in the field and returns its clean spelling, or returns NULL if it is invalid. */
	const char *(*parse)(const struct Setting *setting, const char *text, void *field);
	size_t offset;
	const char *const *choices;
	const char *expects; /* completes the sentence "It takes ..." */
	const char *description;
} Setting;

/* Ends with an entry that has no name. */
extern const Setting outbox_settings[];

/* ERROR if there is none of this name, however it is spelled. */
extern const Setting *setting_find(const char *typed);

/* The clean spelling of a value.  ERROR if it is invalid. */
extern const char *setting_normalize(const Setting *setting, const char *typed);

/* The defaults, overridden by a list of DefElems.  Allocates in the current context. */
extern void settings_parse(List *options, OutboxSettings *settings);

/* Only that setting, so that no other can cause an error.  NULL if there is none. */
extern const char *settings_get_operators(List *options);

#endif

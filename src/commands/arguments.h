/*
 * arguments.h
 *		What the functions that act on stored events have in common.
 */
#ifndef OUTBOX_COMMANDS_ARGUMENTS_H
#define OUTBOX_COMMANDS_ARGUMENTS_H

#include "catalog/outbox.h"

/* NULL is false. */
extern bool argument_get_flag(FunctionCallInfo fcinfo, int argument);

/* A topic's name without white space around it, or NULL. */
extern char *argument_get_topic(FunctionCallInfo fcinfo, int argument);

/* The same, but ERROR unless the outbox may send to it. */
extern char *argument_get_new_topic(FunctionCallInfo fcinfo, int argument, const Outbox *outbox);

/* "1 event" or "2 events", for the history. */
extern char *argument_format_event_count(int64 count);

#endif

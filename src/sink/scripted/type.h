/*
 * type.h
 *		The scripted sink's type and options.
 */
#ifndef OUTBOX_SINK_SCRIPTED_TYPE_H
#define OUTBOX_SINK_SCRIPTED_TYPE_H

#include "sink/type.h"

extern const SinkType scripted_sink_type;

#endif

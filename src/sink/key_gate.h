/*
 * key_gate.h
 *		Keeps the order of each key on a broker that can store a message after rejecting an earlier one.
 */
#ifndef OUTBOX_SINK_KEY_GATE_H
#define OUTBOX_SINK_KEY_GATE_H

#include "sink/sink.h"

/*
 * Opens a sink with routine, and returns a gapless sink that wraps it.  The wrapped sink has at most one
 * unacknowledged message for each topic and key.  Messages without a key are not ordered.
 */
extern Sink *key_gate_open(const SinkRoutine *routine, const SinkConfig *config);

#endif

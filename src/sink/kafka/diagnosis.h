/*
 * diagnosis.h
 *		Records connection errors, and chooses a message and a hint for them.
 */
#ifndef OUTBOX_SINK_KAFKA_DIAGNOSIS_H
#define OUTBOX_SINK_KAFKA_DIAGNOSIS_H

#include "sink/kafka/errors.h"

typedef struct ConnectionError
{
	int broker_id;	   /* -1 for a bootstrap address, or no broker in particular */
	char address[272]; /* host:port, or empty */
	int64 at;
	KafkaError error;
} ConnectionError;

typedef struct Diagnosis
{
	MemoryContext context;
	List *properties;
	ConnectionError latest; /* the most specific since the cluster last responded; its code is 0 if none */
	List *brokers;			/* of ConnectionError: the last of each broker */
} Diagnosis;

/* Records an error event. */
extern void diagnosis_record_error(Diagnosis *diagnosis, rd_kafka_event_t *event, int64 now);

/* The cluster has responded: through this broker, or -1 if that is not known. */
extern void diagnosis_record_response(Diagnosis *diagnosis, int broker_id);

/* Why this broker cannot be reached, or NULL if no recent error is recorded. */
extern const ConnectionError *diagnosis_get_broker_error(const Diagnosis *diagnosis, int broker_id,
														 int64 now);

/* Fills in a SINK_ERROR_CONNECTION.  A cause without a code means that there was no response. */
extern void diagnosis_explain(const Diagnosis *diagnosis, const ConnectionError *cause, SinkError *failure);

#endif

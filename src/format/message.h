/*
 * message.h
 *		One message, as a consumer receives it from the broker.
 */
#ifndef OUTBOX_FORMAT_MESSAGE_H
#define OUTBOX_FORMAT_MESSAGE_H

#include "util/bytes.h"

typedef struct MessageHeader
{
	Bytes name;
	Bytes value;
} MessageHeader;

typedef struct Message
{
	Bytes key;
	Bytes value;
	MessageHeader *headers;
	int nheaders;
	int32 partition; /* -1: the one that Kafka's Java client would choose */
	int64 timestamp; /* Unix milliseconds; 0: the time of sending */
} Message;

#endif

/*
 * decimal.h
 *		Numbers as Java prints them and as Kafka Connect packs them.
 */
#ifndef OUTBOX_ATTACH_DECIMAL_H
#define OUTBOX_ATTACH_DECIMAL_H

#include "util/bytes.h"

/* The value is digits * 10 ^ -scale. */
typedef struct Decimal
{
	bool negative;
	char *digits; /* no leading zeros; "0" for zero */
	int count;
	int scale;
} Decimal;

/* From PostgreSQL's text of a number, which it overwrites.  False for NaN and the infinities. */
extern bool decimal_parse(char *text, Decimal *decimal);

/* Remove trailing zeros, while the scale is above this one. */
extern void decimal_trim(Decimal *decimal, int min_scale);

/* As Double.toString(). */
extern Bytes decimal_format_float(Decimal decimal);

/* As BigDecimal.toString(). */
extern Bytes decimal_format_exact(Decimal decimal);

/* The digits as a big-endian two's complement integer, in as few bytes as hold it. */
extern Bytes decimal_encode_unscaled(Decimal decimal);

#endif

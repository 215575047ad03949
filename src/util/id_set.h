/*
 * id_set.h
 *		Sets of event ids.
 */
#ifndef OUTBOX_UTIL_ID_SET_H
#define OUTBOX_UTIL_ID_SET_H

#include "utils/array.h"
#include "utils/uuid.h"

/* In ascending order, without duplicates. */
typedef struct IdSet
{
	pg_uuid_t *ids;
	int count;
} IdSet;

/* From a uuid[] of any shape, whose NULL elements are ignored. */
extern IdSet id_set_from_array(ArrayType *array);

extern bool id_set_contains(const IdSet *set, const pg_uuid_t *id);

#endif

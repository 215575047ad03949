/*
 * id_set.c
 *		Sets of event ids.
 */
#include "postgres.h"

#include "compat.h"

#include "lib/qunique.h"
#include "miscadmin.h"
#include "util/id_set.h"

static int
compare_ids(const void *a, const void *b)
{
	return memcmp(a, b, UUID_LEN);
}

#define ST_SORT sort_ids
#define ST_ELEMENT_TYPE pg_uuid_t
#define ST_COMPARE(a, b) compare_ids(a, b)
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

IdSet
id_set_from_array(ArrayType *array)
{
	/* NULL elements take no space. */
	Size size = ARR_SIZE(array) - ARR_DATA_OFFSET(array);
	IdSet set = {memcpy(palloc(size), ARR_DATA_PTR(array), size), (int) (size / UUID_LEN)};

	sort_ids(set.ids, set.count);
	set.count = (int) qunique(set.ids, set.count, sizeof(pg_uuid_t), compare_ids);
	return set;
}

bool
id_set_contains(const IdSet *set, const pg_uuid_t *id)
{
	return bsearch(id, set->ids, set->count, sizeof(pg_uuid_t), compare_ids) != NULL;
}

/*
 * json_node.h
 *		The compiled form of a JSON Schema, shared by the compiler, the validator and the compatibility check.
 */
#ifndef OUTBOX_CONTRACT_JSON_SCHEMA_JSON_NODE_H
#define OUTBOX_CONTRACT_JSON_SCHEMA_JSON_NODE_H

#include "contract/json_schema/json_number.h"
#include "contract/json_schema/json_schema.h"
#include "contract/json_schema/pattern.h"

/* How many subschemas may be applied one inside another, through references too. */
#define MAX_APPLIED_DEPTH 1000

typedef struct SchemaNode SchemaNode;

/* A schema with a URI of its own: the root, or one that has "$id". */
typedef struct Resource
{
	char *uri;
	SchemaNode *root;
	List *dynamic_anchors; /* the SchemaNodes that have one */
} Resource;

/* A name in "properties", in "required", or in both. */
typedef struct Property
{
	Bytes name;
	SchemaNode *schema; /* NULL if it is only required */
	bool required;
} Property;

typedef struct PatternProperty
{
	Pattern *pattern;
	SchemaNode *schema;
} PatternProperty;

/* A schema that applies if the object has property_name.  A list of names becomes a "required" schema. */
typedef struct Dependency
{
	Bytes property_name;
	SchemaNode *schema;
} Dependency;

typedef struct Bound
{
	JsonNumber value;
	int direction; /* 1 for a minimum, -1 for a maximum */
	bool exclusive;
	const char *keyword;
} Bound;

/* Limits on a count of characters, items or properties. */
typedef struct CountRange
{
	int min;
	int max;
} CountRange;

/* The values that "enum" or "const" allows, in json_view_compare's order. */
typedef struct ValueSet
{
	JsonView *values;
	int count;
	const char *keyword;
} ValueSet;

/* A keyword in generic form, for code that treats all keywords alike.  It has a value or a subschema. */
typedef struct Clause
{
	const char *keyword;
	JsonView value; /* with a subschema: its property name or pattern, or null */
	SchemaNode *schema;
	bool in_place; /* the subschema applies to the same value, not to a part of it */
} Clause;

/* Besides JsonKind's bits in SchemaNode.checks: keywords that apply to values of every type. */
#define CHECKS_VALUES (1 << 8)
#define CHECKS_IN_PLACE (1 << 9)

struct SchemaNode
{
	int kinds;	/* "type"; none for the schema false */
	int checks; /* the types that the other keywords constrain */
	List *value_sets;

	List *bounds;
	JsonNumber *multiple_of;

	CountRange length;
	Pattern *pattern;

	CountRange item_count;
	List *prefix_items;
	SchemaNode *items; /* those after the prefix */
	SchemaNode *contains;
	CountRange contains_count;
	bool unique_items;
	SchemaNode *unevaluated_items;

	CountRange property_count;
	Property *properties; /* in jsonb's order of keys */
	int nproperties;
	int nrequired;
	List *pattern_properties;
	SchemaNode *additional_properties;
	SchemaNode *property_names;
	SchemaNode *unevaluated_properties;
	List *dependencies;

	List *all_of; /* includes the target of "$ref" */
	List *any_of;
	List *one_of;
	SchemaNode *negated;
	SchemaNode *condition;
	SchemaNode *then_schema;
	SchemaNode *else_schema;
	SchemaNode *dynamic_ref; /* the target unless the dynamic scope has another with the same anchor */

	Resource *resource;
	const char *dynamic_anchor;
	List *clauses;

	/* The node's location in the document. */
	JsonView source;
	const SchemaNode *parent;
	const char *keyword;
	Bytes key; /* name or index under the keyword, or NULL */

	int height; /* of the subschemas applied in place; 0 if unknown, -1 while it is being computed */
};

struct JsonSchema
{
	SchemaNode *root;
	bool has_dynamic_refs;
	StringInfo ignored_keywords; /* NULL if there are none */
};

/* The entry for a name in "properties" or "required", or NULL. */
static inline const Property *
schema_node_find_property(const SchemaNode *node, Bytes name)
{
	int low = 0;
	int high = node->nproperties;

	while (low < high)
	{
		int middle = low + (high - low) / 2;
		int order = json_key_compare(name, node->properties[middle].name);

		if (order == 0)
			return &node->properties[middle];
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return NULL;
}

/*
 * True if node, which must have no dynamic references, accepts value.  *steps is negative afterwards if a
 * limit was exceeded, and the result is then undefined.
 */
extern bool schema_node_accepts(const SchemaNode *node, JsonView value, int64 *steps);

#endif

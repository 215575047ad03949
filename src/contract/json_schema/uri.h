/*
 * uri.h
 *		URI references, as "$id" and "$ref" use them.  They are only names: nothing is fetched.
 */
#ifndef OUTBOX_CONTRACT_JSON_SCHEMA_URI_H
#define OUTBOX_CONTRACT_JSON_SCHEMA_URI_H

/*
 * Resolve a reference against a base that has no fragment (RFC 3986, section 5).  Returns the result without
 * its fragment, and sets *fragment to that, percent-decoded; it is empty if there is none.
 */
extern char *uri_resolve(const char *base, const char *reference, char **fragment);

#endif

/*
 * database_name.h
 *		A database's name in a known encoding.
 */
#ifndef OUTBOX_CATALOG_DATABASE_NAME_H
#define OUTBOX_CATALOG_DATABASE_NAME_H

/* In UTF-8; NULL if there is no such database. */
extern char *database_name_get_utf8(Oid database);

/* The same in the current database's encoding. */
extern char *database_name_get_text(Oid database);

#endif

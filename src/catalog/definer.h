/*
 * definer.h
 *		Keeps a caller's settings from steering a SECURITY DEFINER function.
 */
#ifndef OUTBOX_CATALOG_DEFINER_H
#define OUTBOX_CATALOG_DEFINER_H

#include "utils/guc.h"

/* A setting that any role can change. */
typedef struct UserSetting
{
	const char *name;
	GucSource server_source;	   /* of its server-wide or database-wide value */
	struct config_generic *record; /* NULL until first used */
} UserSetting;

/* For _PG_init(). */
extern void definer_install_hook(void);

/* True inside a SECURITY DEFINER function, if the setting's value was chosen by a role that lacks its
 * privileges. */
extern bool definer_is_set_by_caller(UserSetting *setting);

/*
 * For the setting's check hook.  True if a value from this source is the new server-wide or database-wide
 * one, which the hook then saves for use in place of a caller's.
 */
extern bool definer_accept_server_source(UserSetting *setting, GucSource source);

#endif

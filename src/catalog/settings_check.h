/*
 * settings_check.h
 *		Refuses new values of settings that are well-formed but cannot do what was meant.
 */
#ifndef OUTBOX_CATALOG_SETTINGS_CHECK_H
#define OUTBOX_CATALOG_SETTINGS_CHECK_H

#include "catalog/outbox.h"

/* Check the named setting, which has just been given a value or reset.  is_new_outbox: by outbox_create(). */
extern void settings_check_new_value(const Outbox *outbox, const char *name, bool is_new_outbox);

/* A further check of each such setting, by the layer that knows the attached tables. */
typedef void (*SettingsCheckCallback)(const Outbox *outbox, const char *name);
extern void settings_check_set_callback(SettingsCheckCallback callback);

#endif

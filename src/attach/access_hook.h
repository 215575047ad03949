/*
 * access_hook.h
 *		The object access hook for the triggers and names of attached tables.
 */
#ifndef OUTBOX_ATTACH_ACCESS_HOOK_H
#define OUTBOX_ATTACH_ACCESS_HOOK_H

extern void access_install_hooks(void);

#endif

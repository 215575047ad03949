/*
 * wrapper.h
 *		The parts of the foreign data wrapper.  Each fills in its own callbacks.
 */
#ifndef OUTBOX_FDW_WRAPPER_H
#define OUTBOX_FDW_WRAPPER_H

#include "foreign/fdwapi.h"

extern void modify_add_callbacks(FdwRoutine *routine);
extern void select_add_callbacks(FdwRoutine *routine);

#endif

/*
 * identity.h
 *		Running as another role, with settings of our choosing.
 *
 * An error needs no cleanup: transaction abort restores both.
 */
#ifndef REPL_IDENTITY_H
#define REPL_IDENTITY_H

#include "utils/relcache.h"

typedef struct SavedIdentity
{
	Oid role;
	int security_context;
	int guc_level;
} SavedIdentity;

extern SavedIdentity identity_assume(Oid role);
extern void identity_restore(SavedIdentity saved);
extern void setting_pin(const char *name, const char *value);
extern void settings_pin_search_path(void);
extern void settings_pin_saved(const char *search_path, const char *time_zone);
extern void settings_pin_text_formats(void);
extern const char *iso_date_style(void);
extern Oid relation_owner(Oid relid);
extern bool may_monitor(Oid owner);
extern void require_relation_owner(Oid relid);

#endif

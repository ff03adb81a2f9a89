/*
 * site.h
 *		Who this database is.
 */
#ifndef REPL_SITE_H
#define REPL_SITE_H

extern int64 site_history(void);
extern char *site_incarnation(void);
extern char *site_name(void);

#endif

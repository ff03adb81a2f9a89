/*
 * template.h
 *		Deployment templates: sets of views that a master keeps for its sites to build.
 */
#ifndef REPL_TEMPLATE_TEMPLATE_H
#define REPL_TEMPLATE_TEMPLATE_H

#include "fmgr.h"
#include "nodes/parsenodes.h"

#include "mview/mview.h"

/* See repl.template_data. */
typedef struct Template
{
	int32 id;
	const char *name;
	Oid owner;
} Template;

typedef struct InstanceView
{
	Mview mview; /* with its definition, but no table yet */
	RangeVar *name;
	List *indexes; /* CREATE INDEX statements */
} InstanceView;

/* A template with values for its parameters. */
typedef struct Instance
{
	const char *name;
	const char *schedule;
	List *views;
} Instance;

/* commands.c */
extern Template template_argument(FunctionCallInfo fcinfo, int number, const char *argument);
extern Template template_to_change(FunctionCallInfo fcinfo, const char *argument);
extern IndexStmt *parse_index_definition(const char *sql);

/* parameters.c */
extern Datum values_argument(FunctionCallInfo fcinfo, int number, const char *argument,
							 const Template *template);

/* grants.c */
extern Datum permitted_values(const Template *template, Datum given, Oid role);

/* instance.c */
extern char *instance_write(const Template *template, Datum values);
extern Instance instance_read(const char *description, const char *link);
extern void instance_name_view(InstanceView *view);
extern void instance_complete(const Instance *instance, FunctionCallInfo fcinfo);

#endif

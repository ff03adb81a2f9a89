/*
 * explain.c
 *		repl.explain_mview().
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "base/names.h"
#include "mview/definition.h"
#include "mview/fetch.h"
#include "synonym/synonym.h"

PG_FUNCTION_INFO_V1(repl_explain_mview);

static void
add_capability(ReturnSetInfo *set, const char *capability, bool possible, const char *detail)
{
	Datum values[] = {CStringGetTextDatum(capability), BoolGetDatum(possible),
					  CStringGetTextDatum(detail)};
	bool nulls[lengthof(values)] = {0};

	tuplestore_putvalues(set->setResult, set->setDesc, values, nulls);
}

/* Only a query has blanks or parentheses outside quotes. */
static bool
names_a_view(FunctionCallInfo fcinfo)
{
	List *parts;
	char *text;

	if (get_fn_expr_argtype(fcinfo->flinfo, 0) == REGCLASSOID)
		return true;
	text = text_argument(fcinfo, 0, "mview_or_query");
	return text[strcspn(text, "(*\"")] != '(' && text[strcspn(text, "(*\"")] != '*' &&
		   SplitIdentifierString(text, '.', &parts);
}

static Mview *
view_to_explain(FunctionCallInfo fcinfo)
{
	Mview *mview;

	if (names_a_view(fcinfo))
		return mview_lookup(linitial_oid(relations_named(fcinfo, 0, "mview_or_query", false)));
	mview = palloc0(sizeof(Mview));
	mview->owner = GetUserId();
	definition_set(mview, text_argument(fcinfo, 0, "mview_or_query"));
	return mview;
}

Datum
repl_explain_mview(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;
	Mview *mview = view_to_explain(fcinfo);
	Answer *description = mview_describe(mview, WISH_DESCRIPTION);
	bool is_remote = mview->link || mview->has_parts;

	proxies_release(mview->proxies);
	InitMaterializedSRF(fcinfo, 0);
	add_capability(set, "complete", true,
				   mview->link
					   ? psprintf("the query runs at the master on link \"%s\"", mview->link)
					   : "the query runs in this database");
	add_capability(set, "fast", description->can_be_fast,
				   description->note ? description->note : "");
	add_capability(set, "on_commit", !is_remote && description->can_be_fast,
				   is_remote				  ? "the query is remote. Use schedule => 'continuous'."
				   : description->can_be_fast ? "each writer applies its own changes as it commits"
											  : "that needs a fast refresh");
	add_capability(set, "updatable", mview->link && description->not_updatable == NULL,
				   mview->link == NULL			? "the query is not on one link"
				   : description->not_updatable ? description->not_updatable
												: "edits are pushed to the master's table");
	add_capability(set, "rewrite", false, "not supported in this release");
	return (Datum) 0;
}

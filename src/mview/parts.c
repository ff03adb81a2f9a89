/*
 * parts.c
 *		Views whose query reads synonyms.
 *
 * If only *branches* of set operations do, and each can be sent whole, then each is kept as a
 * remote view of its own, a *part*.  The view's query, with parts in their place, is a local one
 * and can be refreshed fast.  Parts are a cache: each refresh finds them by their SQL, or makes
 * them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planmain.h"
#include "rewrite/rewriteManip.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "log/definition.h"
#include "mview/analysis.h"
#include "mview/commands.h"
#include "mview/complete.h"
#include "mview/definition.h"
#include "mview/fetch.h"
#include "mview/guard.h"
#include "mview/parts.h"
#include "mview/table.h"
#include "synonym/synonym.h"

/* Leaves room for a part's number. */
#define MAX_STEM_BYTES 56

typedef struct Branch
{
	RangeTblEntry *entry;
	const char *link;
	const char *sql;
} Branch;

static Query *
rewritten(Query *query)
{
	AcquireRewriteLocks(query, true, false);
	return linitial_node(Query, QueryRewrite(query));
}

/* Neither domains nor collations cross a link. */
static bool
columns_can_cross(const Query *query)
{
	ListCell *cell;

	foreach(cell, query->targetList)
	{
		const Node *value = (Node *) lfirst_node(TargetEntry, cell)->expr;

		if (getBaseType(exprType(value)) != exprType(value) ||
			exprCollation(value) != get_typcollation(exprType(value)))
			return false;
	}
	return true;
}

static bool
stands_alone(const Query *query)
{
	Node *moved = copyObjectImpl(query);

	IncrementVarSublevelsUp(moved, 1, 1);
	return equal(moved, query);
}

/* A part's columns are c1, c2 and so on.  NULL if the entry is no branch. */
static Branch *
branch_of(RangeTblEntry *entry)
{
	Query *query = entry->subquery;
	Branch *branch = palloc(sizeof(Branch));
	Oid server;
	ListCell *cell;

	if (query == NULL || query->setOperations || query->targetList == NIL ||
		!columns_can_cross(query) || !stands_alone(query))
		return NULL;
	query = copyObject(query);
	foreach(cell, query->targetList)
		lfirst_node(TargetEntry, cell)->resname = psprintf("c%d", foreach_current_index(cell) + 1);
	*branch = (Branch){entry, NULL, remote_query_sql(query, &server)};
	if (branch->sql == NULL)
		return NULL;
	branch->link = GetForeignServer(server)->servername;
	return branch;
}

/* Returns whether a foreign table is read outside the branches. */
static bool
find_branches(Node *node, void *branches)
{
	Query *query = (Query *) node;
	ListCell *cell;

	if (node == NULL)
		return false;
	if (!IsA(node, Query))
		return expression_tree_walker(node, find_branches, branches);
	foreach(cell, query->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);
		Branch *branch = query->setOperations ? branch_of(entry) : NULL;

		if (branch)
			*(List **) branches = lappend(*(List **) branches, branch);
		else if (entry->rtekind == RTE_RELATION ? entry->relkind == RELKIND_FOREIGN_TABLE
												: find_branches((Node *) entry->subquery, branches))
			return true;
	}
	return query_tree_walker(query, find_branches, branches, QTW_IGNORE_RT_SUBQUERIES);
}

/* As the view's owner.  Sets *query to the rewritten one, which they point into. */
static List *
branches_of(const Mview *mview, Query **query)
{
	List *branches = NIL;

	*query = rewritten(definition_local_query(mview));
	if (find_branches((Node *) *query, &branches) || branches == NIL)
		return NIL;
	query_check(*query);
	return branches;
}

/* A view's definition can change, so it must stay in between. */
static bool
names_only_foreign_tables(Query *query)
{
	List *relations;
	List *others;
	bool has_policies;
	ListCell *cell;

	extract_query_dependencies((Node *) query, &relations, &others, &has_policies);
	foreach(cell, relations)
		if (get_rel_relkind(lfirst_oid(cell)) != RELKIND_FOREIGN_TABLE)
			return false;
	return relations != NIL;
}

/* For a new local query: makes it a remote one if it can be, or notes that it has branches. */
void
place_remote_tables(Mview *mview)
{
	Query *query = definition_local_query(mview);
	Oid server = InvalidOid;

	if (names_only_foreign_tables(query) && columns_can_cross(query))
		mview->remote_query =
			remote_query_sql(linitial_node(RangeTblEntry, query->rtable)->subquery, &server);
	if (mview->remote_query == NULL)
	{
		mview->has_parts = branches_of(mview, &query) != NIL;
		return;
	}
	query_check(query);
	mview->link = GetForeignServer(server)->servername;
	mview->new_query = NULL;
}

static Mview *
describe_part(const Mview *mview, const Branch *branch)
{
	Mview *part = palloc(sizeof(Mview));

	*part = (Mview){.owner = mview->owner,
					.label = mview->label,
					.method = METHOD_FORCE,
					.link = branch->link,
					.remote_query = branch->sql,
					.search_path = mview->search_path,
					.time_zone = mview->time_zone,
					.date_style = mview->date_style};
	return part;
}

static void
replace_by_constants(const Branch *branch)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, branch->entry->subquery->targetList)
	{
		TargetEntry *column = flatCopyTargetEntry(lfirst(cell));
		const Node *value = (Node *) column->expr;

		column->expr =
			(Expr *) makeNullConst(exprType(value), exprTypmod(value), exprCollation(value));
		column->ressortgroupref = 0;
		if (!column->resjunk)
			columns = lappend(columns, column);
	}
	branch->entry->subquery =
		linitial_node(RangeTblEntry, analyze_query("SELECT", NIL, NIL)->rtable)->subquery;
	branch->entry->subquery->targetList = columns;
}

/* Asks each branch's master, and this site about the rest. */
Answer *
parts_describe(Mview *mview, Wish wish)
{
	SavedIdentity saved = mview_assume_owner(mview);
	Query *query;
	List *branches = branches_of(mview, &query);
	bool is_all_remote;
	Answer *answer;
	ListCell *cell;

	foreach(cell, branches)
		replace_by_constants(lfirst(cell));
	is_all_remote =
		branches && analysis_of(query, mview_reader_name(mview), ANALYZE_AGAIN)->lacks_only_tables;
	identity_restore(saved);
	answer =
		fetch_description(mview, branches ? query : NULL, is_all_remote ? WISH_DESCRIPTION : wish);
	if (is_all_remote)
	{
		answer->can_be_fast = true;
		answer->note = "all rows come over links";
	}
	foreach(cell, branches)
	{
		const Branch *branch = lfirst(cell);
		const Answer *remote = fetch_description(describe_part(mview, branch), NULL, wish);

		if (answer->can_be_fast)
			answer->note =
				psprintf("%s%son link \"%s\", %s", remote->can_be_fast ? answer->note : "",
						 remote->can_be_fast ? "; " : "", branch->link, remote->note);
		answer->can_be_fast &= remote->can_be_fast;
	}
	return answer;
}

/* Those whose tables exist. */
List *
parts_of(const Mview *mview)
{
	List *parts = NIL;
	ListCell *cell;

	foreach(cell, first_column_oids(catalog_query(
					  "SELECT mview FROM repl.mview_data WHERE part_of = $1 ORDER BY id", "i",
					  mview->id)))
	{
		Mview *part = mview_find(lfirst_oid(cell));

		if (part && part->label)
			parts = lappend(parts, part);
	}
	return parts;
}

static RangeVar *
name_part(const Mview *mview)
{
	Oid schema = get_rel_namespace(mview->relid);
	char *stem = get_rel_name(mview->relid);

	stem[pg_mbcliplen(stem, (int) strlen(stem), MAX_STEM_BYTES)] = '\0';
	for (int number = 1;; number++)
		if (!OidIsValid(get_relname_relid(psprintf("%s$%d", stem, number), schema)))
			return makeRangeVar(get_namespace_name(schema), psprintf("%s$%d", stem, number), -1);
}

static Mview *
create_part(const Mview *mview, const Branch *branch)
{
	Mview *part = describe_part(mview, branch);
	const Answer *description = fetch_description(part, NULL, WISH_DESCRIPTION);

	part->relid = table_create(name_part(mview), mview_column_definitions(part, description), NULL,
							   NULL, description->key.count > 0);
	catalog_revoke_all(part->relid);
	part->label = relation_sql_name(part->relid);
	part->table_columns = part->query_columns = layout_names(description->layout);
	mview_insert(part, mview->id);
	mview_save(part);
	triggers_install(&guard_triggers, part->id, part->relid);
	log_ensure(part->relid);
	return part;
}

static void
drop_parts(const List *parts)
{
	ListCell *cell;

	foreach(cell, parts)
	{
		const Mview *part = lfirst(cell);
		SavedIdentity saved = identity_assume(part->owner);

		mview_drop(part->relid, false, true);
		identity_restore(saved);
	}
}

void
parts_drop(const Mview *mview)
{
	drop_parts(parts_of(mview));
}

static bool
is_part_for(const Mview *part, const Branch *branch)
{
	return part->link && strcmp(part->link, branch->link) == 0 &&
		   strcmp(part->remote_query, branch->sql) == 0;
}

/* Takes the branch's part out of the list; NULL if it has none. */
static Mview *
take_part(List **parts, const Mview *mview, const Branch *branch)
{
	ListCell *cell;

	foreach(cell, *parts)
	{
		Mview *part = lfirst(cell);

		if (part->owner == mview->owner && is_part_for(part, branch) &&
			strcmp(part->time_zone, mview->time_zone) == 0)
		{
			*parts = foreach_delete_current(*parts, cell);
			return mview_lock(part->relid, RowExclusiveLock);
		}
	}
	return NULL;
}

/* For a view that is locked for refreshing.  Returns a part for each branch, locked likewise. */
List *
parts_prepare(const Mview *mview)
{
	SavedIdentity saved = mview_assume_owner(mview);
	List *spare = parts_of(mview);
	List *parts = NIL;
	Query *query;
	List *branches = branches_of(mview, &query);
	ListCell *branch;
	ListCell *part;

	foreach(branch, branches)
		parts = lappend(parts, take_part(&spare, mview, lfirst(branch)));
	drop_parts(spare);
	forboth(branch, branches, part, parts)
		if (lfirst(part) == NULL)
			lfirst(part) = create_part(mview, lfirst(branch));
	identity_restore(saved);
	return parts;
}

static void
replace_by_part(const Branch *branch, const Mview *part)
{
	Query *query =
		analyze_query(psprintf("SELECT %s FROM %s", quote_identifier_list(part->table_columns),
							   relation_sql_name(part->relid)),
					  NIL, NIL);
	ListCell *ours;
	ListCell *theirs;

	forboth(ours, branch->entry->subquery->targetList, theirs, query->targetList)
	{
		const Node *wanted = (Node *) lfirst_node(TargetEntry, ours)->expr;
		const Node *given = (Node *) lfirst_node(TargetEntry, theirs)->expr;

		if (exprType(wanted) != exprType(given) || (IsA(wanted, Var) && exprTypmod(wanted) >= 0 &&
													exprTypmod(wanted) != exprTypmod(given)))
			ereport(
				ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" has type %s here, but %s on link \"%s\"",
					   lfirst_node(TargetEntry, ours)->resname,
					   format_type_with_typemod(exprType(wanted), exprTypmod(wanted)),
					   format_type_with_typemod(exprType(given), exprTypmod(given)), branch->link),
				errhint(
					"Give the view its query again with repl.alter_mview(..., query => ...), with table@link in place of a synonym."));
	}
	branch->entry->subquery = linitial_node(RangeTblEntry, query->rtable)->subquery;
}

/* As the view's owner, once the parts that parts_prepare gave are refreshed. */
Query *
query_over_parts(const Mview *mview, const List *parts)
{
	Query *query;
	List *branches = branches_of(mview, &query);
	ListCell *branch;
	ListCell *part;

	forboth(branch, branches, part, parts)
		if (is_part_for(lfirst(part), lfirst(branch)))
			replace_by_part(lfirst(branch), lfirst(part));
	return query;
}

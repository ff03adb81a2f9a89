/*
 * statements.c
 *		Preparing a rewritten query for the deparser, which expects what the parser makes.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "change/codec.h"
#include "synonym/ship.h"

/* The remote table is read with its children. */
void
ship_table(RangeTblEntry *entry, Shipment *shipment)
{
	shipment->tables = lappend(shipment->tables, remote_table(entry->relid));
	entry->alias = makeAlias(shipped_alias(list_length(shipment->tables)), NIL);
	shipment->reads_view |= ((RemoteTable *) llast(shipment->tables))->is_view;
	entry->inh = true;
	entry->inFromCl = true;
	shipment->refused |= entry->tablesample != NULL || entry->securityQuals != NIL;
}

/* Ours are r1, r2 and so on. */
static bool
is_like_our_aliases(const Alias *alias)
{
	return alias && alias->aliasname[0] == 'r' && alias->aliasname[1] != '\0' &&
		   alias->aliasname[1 + strspn(alias->aliasname + 1, "0123456789")] == '\0';
}

static void
add_alias(Shipment *shipment, const char *name)
{
	shipment->aliases = lappend(shipment->aliases, pstrdup(quote_identifier(name)));
}

static void
ship_entry(RangeTblEntry *entry, Shipment *shipment)
{
	if (entry->rtekind == RTE_RELATION && entry->relkind == RELKIND_FOREIGN_TABLE)
		ship_table(entry, shipment);
	else if (entry->rtekind == RTE_RELATION)
		entry->alias = makeAlias(shipped_alias(0), NIL); /* a view, here for its privileges */
	else
	{
		/* A view's columns may have been renamed since its query was stored. */
		if (entry->rtekind == RTE_SUBQUERY)
			entry->alias = entry->eref;
		else if (entry->rtekind == RTE_FUNCTION && entry->alias == NULL)
			entry->alias = makeAlias("f", entry->eref->colnames);
		if (entry->alias)
			add_alias(shipment, entry->alias->aliasname);

		/* A join's alias comes with a list of columns, which would go by their remote order. */
		shipment->refused |=
			(entry->rtekind == RTE_JOIN && entry->alias) || entry->security_barrier ||
			entry->rtekind == RTE_TABLEFUNC || entry->rtekind == RTE_NAMEDTUPLESTORE ||
			is_like_our_aliases(entry->eref) || is_like_our_aliases(entry->join_using_alias);
	}
}

static List *
ship_assignments(const List *targets, Node *(*ship)(Node *, Shipment *), Shipment *shipment)
{
	List *shipped = NIL;
	ListCell *cell;

	foreach(cell, targets)
	{
		TargetEntry *target = flatCopyTargetEntry(lfirst(cell));

		target->expr = (Expr *) ship((Node *) target->expr, shipment);
		shipment->refused |= target->resjunk;
		shipped = lappend(shipped, target);
	}
	return shipped;
}

static List *
without_remote_defaults(const List *targets)
{
	List *given = NIL;
	ListCell *cell;

	foreach(cell, targets)
		if (!is_remote_default((Node *) lfirst_node(TargetEntry, cell)->expr))
			given = lappend(given, lfirst(cell));
	return given;
}

static List *
ship_values_lists(const List *rows, const List *targets, Shipment *shipment)
{
	List *shipped = NIL;
	ListCell *row;
	ListCell *cell;

	foreach(row, rows)
	{
		List *items = NIL;

		foreach(cell, targets)
		{
			Node *item = (Node *) lfirst_node(TargetEntry, cell)->expr;

			if (IsA(item, Var))
				item = list_nth(lfirst(row), ((Var *) item)->varattno - 1);
			else
				shipment->refused |= !needs_no_row(item, shipment);
			items = lappend(items, ship_assigned_value(item, shipment));
		}
		shipped = lappend(shipped, items);
	}
	return shipped;
}

/* SELECT the new row's values FROM the source, which becomes the only table. */
static Query *
ship_insert_source(RangeTblEntry *source, int index, List *targets, Shipment *shipment)
{
	Query *select = makeNode(Query);
	RangeTblRef *from = makeNode(RangeTblRef);
	RangeTblEntry *inner = copyObject(source);
	ListCell *cell;

	IncrementVarSublevelsUp((Node *) inner->subquery, 1, 1);
	inner->inFromCl = true;
	from->rtindex = 1;
	select->commandType = CMD_SELECT;
	select->rtable = list_make1(inner);
	select->jointree = makeFromExpr(list_make1(from), NULL);
	select = ship_query(select, shipment);
	targets = copyObject(targets);
	ChangeVarNodes((Node *) targets, index, 1, 0);
	select->targetList = ship_assignments(targets, ship_assigned_value, shipment);
	foreach(cell, select->targetList)
		lfirst_node(TargetEntry, cell)->resno = (AttrNumber) (foreach_current_index(cell) + 1);
	return select;
}

/*
 * The rewriter has put the target list in the table's order and filled in defaults.  The deparser
 * takes only the columns' names from it, so we bring the source into that order too.
 */
static void
ship_insert(Query *shipped, const Query *query, Shipment *shipment)
{
	List *targets = without_remote_defaults(query->targetList);
	int index = query->jointree->fromlist
					? linitial_node(RangeTblRef, query->jointree->fromlist)->rtindex
					: 0;
	RangeTblEntry *source = index > 0 ? rt_fetch(index, query->rtable) : NULL;
	ListCell *cell;

	if (source == NULL)
	{
		shipped->targetList = ship_assignments(targets, ship_sole_value, shipment);
		return;
	}
	shipment->refused |= targets == NIL;
	if (source->rtekind == RTE_VALUES)
		rt_fetch(index, shipped->rtable)->values_lists =
			ship_values_lists(source->values_lists, targets, shipment);
	else
		rt_fetch(index, shipped->rtable)->subquery =
			ship_insert_source(source, index, targets, shipment);
	foreach(cell, targets)
		shipped->targetList =
			lappend(shipped->targetList,
					makeTargetEntry((Expr *) makeNullConst(TEXTOID, -1, InvalidOid),
									lfirst_node(TargetEntry, cell)->resno, NULL, false));
}

static OnConflictExpr *
ship_on_conflict(const OnConflictExpr *original, Query *shipped, Shipment *shipment)
{
	OnConflictExpr *clause = copyObject(unconstify(OnConflictExpr *, original));
	ListCell *cell;

	foreach(cell, clause->arbiterElems)
	{
		InferenceElem *element = lfirst(cell);

		shipment->refused |= OidIsValid(element->infercollid) || OidIsValid(element->inferopclass);
		element->expr = ship_expression(element->expr, shipment);
	}
	clause->arbiterWhere = ship_expression(clause->arbiterWhere, shipment);
	clause->onConflictSet = ship_assignments(clause->onConflictSet, ship_assigned_value, shipment);
	clause->onConflictWhere = ship_expression(clause->onConflictWhere, shipment);
	if (clause->exclRelIndex > 0)
		rt_fetch(clause->exclRelIndex, shipped->rtable)->alias = makeAlias("excluded", NIL);
	return clause;
}

/* The parts that assign to columns are left out. */
static Query *
ship_expressions(const Query *query, Shipment *shipment)
{
	Query rest = *query;
	Query *shipped;

	if (query->commandType != CMD_SELECT)
	{
		rest.targetList = NIL;
		rest.onConflict = NULL;
	}
	if (query->commandType == CMD_INSERT)
		rest.rtable = NIL;
	shipped = query_tree_mutator(&rest, ship_expression, shipment, QTW_IGNORE_JOINALIASES);
	if (query->commandType == CMD_INSERT)
		shipped->rtable = copyObject(query->rtable);
	return shipped;
}

/* A copy for shipment_sql.  Its tables are synonyms on one link. */
Query *
ship_query(Query *query, Shipment *shipment)
{
	Query *shipped = ship_expressions(query, shipment);
	ListCell *cell;

	foreach(cell, shipped->rtable)
		ship_entry(lfirst(cell), shipment);
	foreach(cell, query->cteList)
		add_alias(shipment, lfirst_node(CommonTableExpr, cell)->ctename);
	ship_sort_clauses(query->sortClause, query->targetList, shipment);
	foreach(cell, query->windowClause)
		ship_sort_clauses(lfirst_node(WindowClause, cell)->orderClause, query->targetList,
						  shipment);
	if (query->commandType == CMD_SELECT || shipment->refused)
		return shipped;
	rt_fetch(query->resultRelation, shipped->rtable)->inFromCl = false;
	if (query->commandType == CMD_INSERT)
		ship_insert(shipped, query, shipment);
	else
		shipped->targetList = ship_assignments(query->targetList, ship_assigned_value, shipment);
	if (query->onConflict)
		shipped->onConflict = ship_on_conflict(query->onConflict, shipped, shipment);
	return shipped;
}

/* For a statement's result: what has no binary form comes as text.  Changes the entries. */
List *
ship_outputs(List *targets, Shipment *shipment)
{
	ListCell *cell;

	foreach(cell, targets)
	{
		TargetEntry *target = lfirst(cell);
		CoerceViaIO *cast;

		if (target->resjunk || type_travels_in_binary(getBaseType(exprType((Node *) target->expr))))
			continue;
		cast = makeNode(CoerceViaIO);
		cast->arg = target->expr;
		cast->resulttype = TEXTOID;
		cast->coerceformat = COERCE_EXPLICIT_CAST;
		target->expr = (Expr *) cast;
		shipment->refused |= target->ressortgroupref != 0;
	}
	return targets;
}

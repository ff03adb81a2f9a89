/*
 * row_hash.c
 *		repl.row_hash(), by which rows without a key are indexed.
 *
 * Indexes store its results, so they must never change for the same values.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "change/codec.h"

PG_FUNCTION_INFO_V1(repl_row_hash);

typedef struct ArgumentHasher
{
	bool ignored;		/* ALTER TYPE would change a row value's hash under the index */
	FmgrInfo *function; /* NULL to hash the encoding */
	Codec codec;
} ArgumentHasher;

static void
prepare_hasher(ArgumentHasher *hasher, Oid type)
{
	TypeCacheEntry *cache = lookup_type_cache(type, TYPECACHE_HASH_EXTENDED_PROC_FINFO);
	ListCell *cell;

	foreach(cell, type_components(type))
		hasher->ignored |=
			type_is_rowtype(lfirst_oid(cell)) || get_typtype(lfirst_oid(cell)) == TYPTYPE_PSEUDO;
	if (OidIsValid(cache->hash_extended_proc_finfo.fn_oid))
		hasher->function = &cache->hash_extended_proc_finfo;
	else if (!hasher->ignored)
		codec_init(&hasher->codec, type, -1, type_travels_in_binary(type), GetDatabaseEncoding());
}

static ArgumentHasher *
get_hashers(FunctionCallInfo fcinfo)
{
	if (fcinfo->flinfo->fn_extra == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
		ArgumentHasher *hashers = palloc0(PG_NARGS() * sizeof(ArgumentHasher));

		for (int i = 0; i < PG_NARGS(); i++)
			prepare_hasher(&hashers[i], get_fn_expr_argtype(fcinfo->flinfo, i));
		fcinfo->flinfo->fn_extra = hashers;
		MemoryContextSwitchTo(caller);
	}
	return fcinfo->flinfo->fn_extra;
}

static uint64
hash_value(ArgumentHasher *hasher, Datum value)
{
	StringInfoData encoded;

	if (hasher->function)
		return DatumGetUInt64(
			FunctionCall2Coll(hasher->function, C_COLLATION_OID, value, UInt64GetDatum(0)));
	initStringInfo(&encoded);
	codec_encode(&hasher->codec, &encoded, value, false);
	return hash_bytes_extended((unsigned char *) encoded.data, encoded.len, 0);
}

Datum
repl_row_hash(PG_FUNCTION_ARGS)
{
	ArgumentHasher *hashers = get_hashers(fcinfo);
	uint64 hash = 0;

	for (int i = 0; i < PG_NARGS(); i++)
		hash = hash_combine64(hash, PG_ARGISNULL(i) || hashers[i].ignored
										? 0
										: hash_value(&hashers[i], PG_GETARG_DATUM(i)));
	PG_RETURN_INT64((int64) hash);
}

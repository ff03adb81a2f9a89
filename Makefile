EXTENSION = repl
DATA = repl--1.0.sql
MODULE_big = repl
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard src/*.c src/*/*.c)))

REGRESS = $(sort $(basename $(notdir $(wildcard sql/*.sql))))
ISOLATION = $(sort $(basename $(notdir $(wildcard specs/*.spec))))

PG_CPPFLAGS = -Isrc -I$(libpq_srcdir)
SHLIB_LINK_INTERNAL = $(libpq)
SHLIB_LINK = -pthread

PG_CONFIG ?= pg_config
export PG_CONFIG

# These goals install what they need, so they must work before PGXS exists.
STANDALONE = test soak-views soak-masters soak-tiers soak-commit demo bench lint format

ifneq ($(filter-out $(STANDALONE),$(or $(MAKECMDGOALS),all)),)
PGXS := $(wildcard $(shell $(PG_CONFIG) --pgxs))
ifeq ($(PGXS),)
$(error "$(PG_CONFIG)" leads to no PGXS: set PG_CONFIG, or run "scripts/packages server")
endif
include $(PGXS)

$(OBJS) $(OBJS:.o=.bc): $(wildcard src/*.h src/*/*.h)
endif

.PHONY: $(STANDALONE)

test:
	@scripts/packages server test
	@scripts/sandbox scripts/run-tests $(TESTS)

# Other seeds than those of "make test", at 50 times the length.
soak-views:
	@REPL_TEST_SEED=$${REPL_TEST_SEED:-$$(date +%s)} REPL_TEST_LENGTH=$${REPL_TEST_LENGTH:-50} \
		$(MAKE) -s test TESTS='t/035_random_queries.pl t/037_on_commit.pl'

soak-masters:
	@REPL_TEST_SEED=$${REPL_TEST_SEED:-$$(date +%s)} REPL_TEST_LENGTH=$${REPL_TEST_LENGTH:-20} \
		$(MAKE) -s test TESTS='t/044_random_masters.pl t/066_random_synchronous.pl'

soak-tiers:
	@REPL_TEST_SEED=$${REPL_TEST_SEED:-$$(date +%s)} REPL_TEST_LENGTH=$${REPL_TEST_LENGTH:-20} \
		$(MAKE) -s test TESTS=t/073_random_tiers.pl

soak-commit:
	@REPL_TEST_SEED=$${REPL_TEST_SEED:-$$(date +%s)} REPL_TEST_LENGTH=$${REPL_TEST_LENGTH:-20} \
		$(MAKE) -s test TESTS=t/063_random_transfers.pl

demo:
	@scripts/packages server
	@scripts/sandbox bench/demo.pl $(SCALE:%=--scale=%)

bench:
	@scripts/packages server
	@scripts/packages bench || echo 'Going on without pg_cron.'
	@scripts/sandbox bench/run.pl $(SCALE:%=--scale=%) $(RUNS:%=--runs=%) $(BENCH)

lint:
	@scripts/packages server test lint
	@scripts/lint

format:
	@scripts/packages lint
	clang-format -i $(wildcard src/*.[ch] src/*/*.[ch])

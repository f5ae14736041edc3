MODULE_big = pgservo
OBJS = \
	breaker.o \
	cached.o \
	counters.o \
	execution.o \
	experiment.o \
	experiment_sql.o \
	explain.o \
	hooks.o \
	knobs.o \
	match.o \
	observe.o \
	pgservo.o \
	plan.o \
	recovery.o \
	rules.o \
	sample.o \
	scope.o \
	shape.o \
	stats.o \
	vacuum.o

EXTENSION = pgservo
DATA = pgservo--1.0.sql pgservo--1.0--1.1.sql
PGFILEDESC = "pgservo - per-query settings and live trials"

# "make installcheck" needs a server that preloads the library.
REGRESS = setup rules refusals nesting relations explain privileges experiments samples

SHLIB_LINK += $(filter -lm, $(LIBS))

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard $(srcdir)/*.h)

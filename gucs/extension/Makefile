MODULE_big = pgservo
OBJS = \
	counters.o \
	execution.o \
	explain.o \
	hooks.o \
	knobs.o \
	match.o \
	pgservo.o \
	plan.o \
	rules.o \
	scope.o \
	stats.o

EXTENSION = pgservo
DATA = pgservo--1.0.sql
PGFILEDESC = "pgservo - per-query settings and live trials"

# "make installcheck" needs a server that preloads the library.
REGRESS = setup

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard $(srcdir)/*.h)

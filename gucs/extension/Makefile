MODULE_big = pgservo
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard *.c)))

EXTENSION = pgservo
DATA = $(wildcard pgservo--*.sql)
PGFILEDESC = "pgservo - per-query settings and live trials"

# "make installcheck" needs a server that preloads the library.
REGRESS = setup rules refusals nesting relations explain privileges experiments samples

SHLIB_LINK += $(filter -lm, $(LIBS))

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard $(srcdir)/*.h)

EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" outbox.control)

# Each directory below src/sink is a module of its own.  PGXS builds one library at a time, so this file runs again
# for each, with OUTBOX_SINK set.
ALL_SINKS = $(notdir $(patsubst %/,%,$(dir $(wildcard src/sink/*/type.c))))
SINK_LIBS_kafka = -lrdkafka -pthread

ifdef OUTBOX_SINK
MODULE_big = outbox_$(OUTBOX_SINK)
# outbox.so exports no internal symbol, so a module has its own copy of these stateless objects.
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard src/sink/$(OUTBOX_SINK)/*.c))) \
	src/sink/error.o src/sink/message_queue.o src/sink/type.o src/util/input.o src/util/options.o
SHLIB_LINK += $(SINK_LIBS_$(OUTBOX_SINK))
else
EXTENSION = outbox
MODULE_big = outbox
SINK_SOURCES = $(filter-out %/type.c,$(wildcard src/sink/*/*.c))
OBJS = $(patsubst %.c,%.o,$(sort $(filter-out $(SINK_SOURCES),$(wildcard src/*.c src/*/*.c src/*/*/*.c))))
SHLIB_LINK += -lpcre2-8

SQL_INSTALL = sql/outbox--$(EXTVERSION).sql
SQL_UPDATE = sql/outbox--1.0.0--$(EXTVERSION).sql
DATA_built = $(SQL_INSTALL) $(SQL_UPDATE)

REGRESS = $(patsubst expected/%.out,%,$(sort $(wildcard expected/*.out)))
ISOLATION = $(basename $(notdir $(sort $(wildcard test/isolation/specs/*.spec))))
ISOLATION_OPTS = --inputdir=test/isolation
endif

override PG_CPPFLAGS += -Isrc -DOUTBOX_VERSION='"$(EXTVERSION)"'
# C23, by the name that is also known to the compilers of the distributions that package PostgreSQL 15.
override PG_CFLAGS += -std=gnu2x -pthread -fvisibility=hidden

# Nothing here gains from JIT inlining, and bitcode would make clang a build requirement.
override with_llvm = no

PG_CONFIG ?= pg_config

# "make demo", "make test" and the like install PostgreSQL if need be, so they cannot depend on PGXS.
.DEFAULT_GOAL = all
-include test/developer.mk
ifneq ($(filter-out $(DEVELOPER_GOALS),$(or $(MAKECMDGOALS),all)),)
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PostgreSQL's server headers were not found: install postgresql-server-dev-NN, or set PG_CONFIG)
endif
include $(PGXS)
endif

$(OBJS): $(wildcard src/*.h src/*/*.h src/*/*/*.h)

ifndef OUTBOX_SINK
# By default, the sinks whose client library is installed.  "make SINKS=kafka" fails without the library instead.
has_header = $(shell $(CC) $(CPPFLAGS) $(CFLAGS) -E -include $(1) -x c /dev/null >/dev/null 2>&1 && echo yes)
SINKS = $(if $(call has_header,librdkafka/rdkafka.h),kafka) $(if $(findstring OUTBOX_TESTING,$(CPPFLAGS) $(CFLAGS)),scripted)

all: all-sinks
	@$(if $(filter kafka,$(SINKS)),,echo "Omitting the Kafka sink, which needs librdkafka and its headers." >&2)
install: install-sinks
uninstall: uninstall-sinks
clean: clean-sinks
.PHONY: all-sinks install-sinks uninstall-sinks clean-sinks

all-sinks: $(OBJS)
install-sinks: all
all-sinks install-sinks:
	@for sink in $(SINKS); do $(MAKE) OUTBOX_SINK=$$sink $(@:-sinks=) || exit; done

uninstall-sinks clean-sinks:
	@for sink in $(ALL_SINKS); do $(MAKE) OUTBOX_SINK=$$sink $(@:-sinks=) || exit; done

$(SQL_INSTALL): $(sort $(wildcard sql/install/*.sql))
	cat $^ > $@

# In the order of their file names, with the parts of the install script that are new and apply unchanged.
UPDATE_PARTS = $(wildcard sql/update/*.sql) $(patsubst %,sql/install/%.sql,01_library_check 36_schedule 37_json_headers 41_demote 46_incidents 61_validate 90_private_schema)
$(SQL_UPDATE): $(foreach name,$(sort $(notdir $(UPDATE_PARTS))),$(filter %/$(name),$(UPDATE_PARTS)))
	cat $^ > $@
endif

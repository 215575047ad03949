# Creating, altering, emptying and dropping an outbox beside others who use it.

setup { SET client_min_messages = error; CREATE EXTENSION outbox; }
setup { SELECT outbox_create(); }
teardown { DROP EXTENSION outbox CASCADE; }

session app
setup { SET client_min_messages = error; }
step begin { BEGIN; }
step emit { INSERT INTO outbox_log (aggregate_type, payload) VALUES ('order', '1') RETURNING topic; }
step create_too { SELECT outbox_create('audit', if_not_exists => true); }
step alter_too { SELECT outbox_alter(jsonb_build_object('retention', '1 hour')); }
step commit { COMMIT; }

session admin
step admin_begin { BEGIN; }
step create { SELECT outbox_create('audit', if_not_exists => true); }
step alter { SELECT outbox_alter(jsonb_build_object('topic', 'shop')); }
step options { SELECT ftoptions FROM pg_foreign_table WHERE ftrelid = 'outbox_log'::regclass; }
step connect { DO $$BEGIN PERFORM outbox_pause(); END$$; CREATE SERVER kafka FOREIGN DATA WRAPPER outbox_kafka; }
step truncate { TRUNCATE outbox_log; }
step drop { SELECT outbox_drop('outbox_log'); }
step count { SELECT count(*) FROM outbox_log; }
step admin_commit { COMMIT; }

# outbox_alter() neither waits for emitters nor blocks them, and takes effect at its commit.
permutation begin emit admin_begin alter emit commit emit admin_commit emit

# Two of them take turns, and neither change is lost.
permutation admin_begin alter alter_too admin_commit options

# Two instances of an application create the same outbox.
permutation admin_begin create create_too admin_commit

# TRUNCATE and outbox_drop() wait for an emitter, and then count its event.
permutation connect begin emit truncate commit count
permutation connect begin emit drop commit count
permutation begin emit truncate commit count

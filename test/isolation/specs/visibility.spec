# Who sees which events, and in what order.

setup { SET client_min_messages = error; CREATE EXTENSION outbox; }
setup { SELECT outbox_create(); }
teardown { DROP EXTENSION outbox CASCADE; }

session a
step a_emit { BEGIN; INSERT INTO outbox_log (aggregate_type, aggregate_id, payload) VALUES ('order', 'a', '1'); }
step a_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM outbox_log; }
step a_read { SELECT aggregate_id, status FROM outbox_log; }
step a_commit { COMMIT; }

session b
step b_emit { INSERT INTO outbox_log (aggregate_type, aggregate_id, payload) VALUES ('order', 'b', '1'); }
step b_read { SELECT aggregate_id, status FROM outbox_log; }

# An open transaction delays nobody, and the order is that of commit, not of emit.
permutation a_emit b_emit b_read a_read a_commit b_read

# A snapshot holds.
permutation a_repeatable b_emit a_read a_commit a_read

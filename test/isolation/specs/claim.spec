# Consumers that race for one id: exactly one of them applies the event.

setup
{
	CREATE EXTENSION IF NOT EXISTS outbox;
	SET LOCAL outbox.claim_retention = '1 microsecond';
	SELECT outbox_claim('billing', 'expired');
}

teardown { DROP EXTENSION outbox CASCADE; }

session a
setup { BEGIN; }
step a_claim { SELECT outbox_claim('billing', 1); }
step a_claim_expired { SELECT outbox_claim('billing', 'expired'); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_begin { BEGIN; }
step b_begin_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1 AS snapshot; }
step b_claim { SELECT outbox_claim('billing', 1); }
step b_claim_another { SELECT outbox_claim('billing', 2); }
step b_claim_as_another { SELECT outbox_claim('shipping', 1); }
step b_claim_expired { SELECT outbox_claim('billing', 'expired'); }
step b_commit { COMMIT; }

# The second waits for the first, and wins only if that rolls back.
permutation a_claim b_claim a_commit
permutation a_claim b_claim a_rollback

# An expired claim can be made again, but only once.
permutation a_claim_expired b_claim_expired a_commit
permutation a_claim_expired b_claim_expired a_rollback

# Other claims do not wait, though each of them tries to remove the expired one.
permutation a_claim b_claim_another b_claim_as_another a_commit

# Nor does that removal fail a transaction whose snapshot still shows the row.
permutation b_begin_serializable a_claim a_commit b_claim_another b_commit

# A claim that the snapshot cannot see is a serialization failure, never a second true.
permutation b_begin_serializable a_claim a_commit b_claim b_commit

# A duplicate takes no lock, so two of them do not wait for each other.
permutation b_claim b_begin b_claim a_claim a_commit b_commit

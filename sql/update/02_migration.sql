-- This comes first, because it must hold no other lock while it waits for the outboxes.
CREATE FUNCTION outbox_private.migrate_outboxes() RETURNS pg_catalog.void
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_migrate_outboxes';
SELECT outbox_private.migrate_outboxes();
DROP FUNCTION outbox_private.migrate_outboxes();


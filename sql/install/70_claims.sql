-- The role goes by its name, so that a dump restores where the role has another OID, or does not exist yet.
-- claim.c depends on the order of the columns and on the names of the indexes.
CREATE TABLE outbox_private.claims (
    role pg_catalog.name NOT NULL,
    consumer pg_catalog.text COLLATE pg_catalog."C" NOT NULL,
    id pg_catalog.bytea NOT NULL,
    expires_at pg_catalog.timestamptz NOT NULL,
    CONSTRAINT claims_pkey PRIMARY KEY (role, consumer, id)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
COMMENT ON TABLE outbox_private.claims IS 'The events that consumers have claimed with outbox_claim()';

CREATE INDEX claims_expiry ON outbox_private.claims (expires_at);
COMMENT ON INDEX outbox_private.claims_expiry IS 'Finds the claims to remove';

SELECT pg_catalog.pg_extension_config_dump('outbox_private.claims', '');

-- Or the owner's own pg_dump would fail.
GRANT SELECT ON outbox_private.claims TO pg_database_owner;

CREATE FUNCTION outbox_claim(consumer pg_catalog.text, id pg_catalog.anycompatible) RETURNS boolean
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_claim(pg_catalog.text, pg_catalog.anycompatible) IS
    'True the first time that a consumer claims an id; rolls back with the transaction';



SELECT outbox_private.protect_private_schema(false);
DROP FUNCTION outbox_private.protect_private_schema(boolean);

-- pg_upgrade and physical copies keep this constant, and a dump does not.
DO $$
BEGIN
    EXECUTE pg_catalog.format(
        'CREATE FUNCTION outbox_private.installation_id() RETURNS bigint LANGUAGE sql AS ''SELECT %s''',
        pg_catalog.abs(pg_catalog.uuid_hash(pg_catalog.gen_random_uuid())::bigint) OPERATOR(pg_catalog.|) 1);
END $$;
COMMENT ON FUNCTION outbox_private.installation_id() IS 'Distinguishes this database from a restored dump of it';

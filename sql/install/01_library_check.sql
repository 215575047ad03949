
-- A server that has not been restarted since the package was installed still runs the previous library.
DO $$
BEGIN
    CREATE FUNCTION outbox_private.protect_private_schema(is_update boolean) RETURNS pg_catalog.void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_protect_private_schema';
EXCEPTION WHEN undefined_function THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'the server has an older version of the outbox library loaded',
        HINT = 'Restart the server, and repeat this command.';
END $$;


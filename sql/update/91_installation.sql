
SELECT outbox_private.protect_private_schema(true);
DROP FUNCTION outbox_private.protect_private_schema(boolean);

-- The stamps that 1.0.0 wrote hold no installation id.  A restored dump still gets another, which is never 0.
CREATE FUNCTION outbox_private.installation_id() RETURNS bigint LANGUAGE sql AS 'SELECT 0';
COMMENT ON FUNCTION outbox_private.installation_id() IS 'Distinguishes this database from a restored dump of it';

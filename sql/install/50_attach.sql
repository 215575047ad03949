CREATE FUNCTION outbox_attach(
    source pg_catalog.regclass,
    mapping pg_catalog.jsonb DEFAULT '{}',
    backlog pg_catalog.text DEFAULT NULL,
    outbox pg_catalog.regclass DEFAULT NULL
) RETURNS pg_catalog.jsonb
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_attach(pg_catalog.regclass, pg_catalog.jsonb, pg_catalog.text, pg_catalog.regclass) IS
    'Make every INSERT into a table of your own emit; returns the complete mapping';

CREATE FUNCTION outbox_detach(source pg_catalog.regclass) RETURNS pg_catalog.void
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_detach(pg_catalog.regclass) IS 'Stop an attached table from emitting';

CREATE FUNCTION outbox_private.attached() RETURNS pg_catalog.trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_attached';
COMMENT ON FUNCTION outbox_private.attached() IS 'Emits the rows of an attached table';

CREATE FUNCTION outbox_private.attachment(
    source pg_catalog.oid,
    OUT outbox pg_catalog.regclass,
    OUT mapping pg_catalog.jsonb,
    OUT emitting boolean
) LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'outbox_attachment';
COMMENT ON FUNCTION outbox_private.attachment(pg_catalog.oid) IS 'A row of the view outbox_attachments';

CREATE VIEW @extschema@.outbox_attachments AS
SELECT source::pg_catalog.regclass, outbox, mapping, emitting
FROM (
    SELECT DISTINCT tgrelid AS source
    FROM pg_catalog.pg_trigger
    WHERE tgfoid OPERATOR(pg_catalog.=) 'outbox_private.attached'::pg_catalog.regproc::pg_catalog.oid
        AND tgparentid OPERATOR(pg_catalog.=) 0::pg_catalog.oid
) AS sources, outbox_private.attachment(source);
COMMENT ON VIEW outbox_attachments IS 'The attached tables, with their outboxes and mappings';
COMMENT ON COLUMN outbox_attachments.source IS 'The attached table';
COMMENT ON COLUMN outbox_attachments.outbox IS 'The outbox that it emits to';
COMMENT ON COLUMN outbox_attachments.mapping IS 'Its complete mapping';
COMMENT ON COLUMN outbox_attachments.emitting IS
    'False if a row can be inserted without an event, or inserts fail; outbox_check() says why';
GRANT SELECT ON @extschema@.outbox_attachments TO PUBLIC;

CREATE FUNCTION outbox_private.guard_attached() RETURNS pg_catalog.event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_guard_attached';
COMMENT ON FUNCTION outbox_private.guard_attached() IS 'Watches ALTER TABLE on attached tables';

CREATE EVENT TRIGGER outbox_attached_columns ON ddl_command_start WHEN TAG IN ('ALTER TABLE')
EXECUTE FUNCTION outbox_private.guard_attached();
COMMENT ON EVENT TRIGGER outbox_attached_columns IS 'Explains why a mapped column cannot be dropped or retyped';
ALTER EVENT TRIGGER outbox_attached_columns ENABLE ALWAYS;

CREATE EVENT TRIGGER outbox_attached_triggers ON ddl_command_end WHEN TAG IN ('ALTER TABLE')
EXECUTE FUNCTION outbox_private.guard_attached();
COMMENT ON EVENT TRIGGER outbox_attached_triggers IS 'Warns when an attached table stops emitting';
ALTER EVENT TRIGGER outbox_attached_triggers ENABLE ALWAYS;

CREATE FUNCTION outbox_preview(id pg_catalog.uuid, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS TABLE (topic pg_catalog.text, key pg_catalog.bytea, value pg_catalog.bytea, headers pg_catalog.jsonb)
LANGUAGE c VOLATILE ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_preview(pg_catalog.uuid, pg_catalog.regclass) IS
    'The message that an event becomes';


COMMENT ON COLUMN @extschema@.outbox_attachments.emitting IS
    'False if a row can be inserted without an event, or inserts fail; outbox_check() says why';


-- test/e2e/test_private_schema.py runs the same matrix under default privileges and after a restore.
\ir ../privileges/setup.sql
\ir ../privileges/matrix.sql

DROP TABLE theirs;
DROP OWNED BY nobody, emitter, reader, monitor, owner, superuser CASCADE;
DROP ROLE nobody, emitter, reader, monitor, owner, superuser;

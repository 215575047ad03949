\echo Use "ALTER EXTENSION outbox UPDATE" to load this file. \quit

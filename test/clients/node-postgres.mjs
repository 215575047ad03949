import pg from "pg";

const client = new pg.Client(process.env.DATABASE_URL);
await client.connect();
// EXAMPLE 0
await client.end();

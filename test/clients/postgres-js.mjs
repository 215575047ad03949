import postgres from "postgres";

const sql = postgres(process.env.DATABASE_URL);
// EXAMPLE 0
await sql.end();

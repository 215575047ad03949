package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
)

func placeOrder(ctx context.Context, conn *pgx.Conn) error {
	// EXAMPLE 0
}

func main() {
	conn, err := pgx.Connect(context.Background(), os.Getenv("DATABASE_URL")+"?default_query_exec_mode="+os.Args[1])
	if err == nil {
		err = placeOrder(context.Background(), conn)
	}
	if err != nil {
		log.Fatal(err)
	}
}

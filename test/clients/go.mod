module clients

go 1.27

require github.com/jackc/pgx/v5 v5.14.1

require (
	github.com/jackc/pgpassfile v1.0.0 // indirect
	github.com/jackc/pgservicefile v0.0.0-20240606120523-5a60cdf6a761 // indirect
	golang.org/x/text v0.45.0 // indirect
)

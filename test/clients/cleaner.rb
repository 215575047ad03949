require "active_record"
require "database_cleaner"

ActiveRecord::Base.establish_connection(ENV.fetch("DATABASE_URL"))

# EXAMPLE 0

clean_database

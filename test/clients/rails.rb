require "active_record"
require "active_support/json"

ActiveRecord::Base.establish_connection(ENV.fetch("DATABASE_URL"))
class Order < ActiveRecord::Base; end

Order.cache do
  # EXAMPLE 0

  %w[select_value execute].each do |method|
    2.times { Order.connection.send(method, "SELECT outbox_emit('order', 1, '#{method}', '{}')") }
  end
end

import jakarta.persistence.*;
import java.util.Map;
import java.util.UUID;
import org.hibernate.annotations.Immutable;
import org.hibernate.annotations.JdbcTypeCode;
import org.hibernate.cfg.Configuration;
import org.hibernate.type.SqlTypes;

public class Hibernate {
    void main() {
        var configuration = new Configuration()
            .addAnnotatedClass(Order.class)
            .addAnnotatedClass(Event.class)
            .addAnnotatedClass(OutboxRow.class)
            .setProperty("hibernate.connection.url", System.getenv("JDBC_URL"))
            .setProperty("hibernate.hbm2ddl.auto", "validate")
            .setProperty("hibernate.hbm2ddl.extra_physical_table_types", "FOREIGN TABLE");

        try (var sessionFactory = configuration.buildSessionFactory()) {
            // EXAMPLE 1

            sessionFactory.inTransaction(session -> {
                session.persist(new Order(43, 9.9));
                session.persist(new OutboxRow());
            });
        }
    }
}

@Entity
@Table(name = "orders")
class Order {
    @Id long id;
    @JdbcTypeCode(SqlTypes.NUMERIC) java.math.BigDecimal total;

    Order() {}

    Order(long id, double total) {
        this.id = id;
        this.total = java.math.BigDecimal.valueOf(total);
    }
}

/** Knows nothing of the extension: it is mutable, and reads its generated id back. */
@Entity
@Table(name = "attached")
class OutboxRow {
    @Id @GeneratedValue(strategy = GenerationType.IDENTITY) Long id;
    String aggregateType = "order";
    String aggregateId = "43";
    String type = "OrderPlaced";
    @JdbcTypeCode(SqlTypes.JSON) String payload = "{\"total\": 9.9}";
}

// EXAMPLE 0

import java.sql.DriverManager;

void main() throws Exception {
    try (var connection = DriverManager.getConnection(System.getenv("JDBC_URL"))) {
        // EXAMPLE 0
    }
}

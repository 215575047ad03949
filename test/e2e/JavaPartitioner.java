import java.util.HexFormat;
import java.util.Scanner;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;

/** For each line of input, a key in hexadecimal, prints the partition that Kafka's own client chooses. */
class JavaPartitioner {
    public static void main(String[] arguments) {
        int partitions = Integer.parseInt(arguments[0]);
        Scanner input = new Scanner(System.in);
        while (input.hasNextLine()) {
            byte[] key = HexFormat.of().parseHex(input.nextLine());
            System.out.println(BuiltInPartitioner.partitionForKey(key, partitions));
        }
    }
}

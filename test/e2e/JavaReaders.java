import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.core.json.JsonWriteFeature;
import io.cloudevents.CloudEvent;
import io.cloudevents.kafka.CloudEventDeserializer;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.avro.Conversions;
import org.apache.avro.Schema;
import org.apache.avro.data.TimeConversions;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericEnumSymbol;
import org.apache.avro.generic.GenericFixed;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.apache.kafka.common.header.internals.RecordHeaders;

/** Decodes with Apache Avro or the CloudEvents SDK: a line of JSON in, a line of JSON out. See java_readers.py. */
public class JavaReaders {
    static final HexFormat HEX = HexFormat.of();

    public static void main(String[] arguments) throws Exception {
        var mapper = new ObjectMapper();
        var writer = mapper.writer().with(JsonWriteFeature.ESCAPE_NON_ASCII);
        for (String line; (line = IO.readln()) != null; ) {
            JsonNode request = mapper.readTree(line);
            Object result;
            try {
                result = arguments[0].equals("avro") ? readAvro(request) : readCloudEvent(request);
            } catch (Exception exception) {
                result = Map.of("$error", exception.toString());
            }
            IO.println(writer.writeValueAsString(result));
        }
    }

    static Object readCloudEvent(JsonNode request) {
        var headers = new RecordHeaders();
        for (var header : request.get("headers").properties()) {
            headers.add(header.getKey(), header.getValue().asText().getBytes(StandardCharsets.UTF_8));
        }
        byte[] value = HEX.parseHex(request.get("value").asText());
        CloudEvent event = new CloudEventDeserializer().deserialize("topic", headers, value);

        var result = new HashMap<String, String>();
        event.getAttributeNames().forEach(name -> result.put(name, event.getAttribute(name).toString()));
        event.getExtensionNames().forEach(name -> result.put(name, event.getExtension(name).toString()));
        result.put("data", HEX.formatHex(event.getData().toBytes()));
        return result;
    }

    static Object readAvro(JsonNode request) throws Exception {
        var model = new GenericData();
        List.of(new Conversions.DecimalConversion(), new Conversions.UUIDConversion(),
                new TimeConversions.DateConversion(), new TimeConversions.TimeMillisConversion(),
                new TimeConversions.TimeMicrosConversion(), new TimeConversions.TimestampMillisConversion(),
                new TimeConversions.TimestampMicrosConversion(),
                new TimeConversions.LocalTimestampMillisConversion(),
                new TimeConversions.LocalTimestampMicrosConversion())
            .forEach(model::addLogicalTypeConversion);
        model.setFastReaderEnabled(request.get("fast").asBoolean());

        Schema writer = new Schema.Parser().parse(request.get("writer").toString());
        Schema reader = new Schema.Parser().parse(request.get("reader").toString());
        var decoder = DecoderFactory.get().binaryDecoder(HEX.parseHex(request.get("value").asText()), null);
        return normalize(new GenericDatumReader<>(writer, reader, model).read(null, decoder));
    }

    /** A form in which equal values are equal whatever their width, and text equals its UTF-8 bytes. */
    static Object normalize(Object value) {
        var members = new HashMap<String, Object>();
        return switch (value) {
            case null -> null;
            case GenericRecord record -> {
                members.put("$name", record.getSchema().getFullName());
                record.getSchema().getFields().forEach(f -> members.put(f.name(), normalize(record.get(f.pos()))));
                yield members;
            }
            case Map<?, ?> map -> {
                map.forEach((key, item) -> members.put(key.toString(), normalize(item)));
                yield members;
            }
            case List<?> list -> list.stream().map(JavaReaders::normalize).toList();
            case Float number -> normalize(number.doubleValue());
            case Double number -> normalize(new BigDecimal(number));
            case Number number -> "number " + new BigDecimal(number.toString()).stripTrailingZeros();
            case GenericEnumSymbol<?> symbol -> symbol.toString();
            case GenericFixed fixed -> HEX.formatHex(fixed.bytes());
            case ByteBuffer buffer -> {
                byte[] bytes = new byte[buffer.remaining()];
                buffer.get(bytes);
                yield HEX.formatHex(bytes);
            }
            default -> HEX.formatHex(value.toString().getBytes(StandardCharsets.UTF_8));
        };
    }
}

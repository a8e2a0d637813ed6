import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.management.OperatingSystemMXBean;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.stream.Stream;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.Stores;

/** Kafka Streams: a per-job sum in a cached, changelogged store. The last of three runs is reported. */
public class KafkaStreamsPeer {
    static final ObjectMapper JSON = new ObjectMapper();
    static final OperatingSystemMXBean OS = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
    static long seen, startedCpu, startedAt;

    public static void main(String[] args) throws Exception {
        for (int run = 1; run <= 3; run++) {
            System.out.println(drain(args[0], args[1], Long.parseLong(args[2]), run));
        }
        Runtime.getRuntime().halt(0);
    }

    static String drain(String broker, String prefix, long events, int run) throws Exception {
        var done = new CountDownLatch(1);
        var builder = new StreamsBuilder();
        var topics = Stream.of("jobs", "heartbeats", "steps", "grader-tokens").map(name -> prefix + "." + name);
        seen = 0;
        builder.stream(topics.toList(), Consumed.with(Serdes.String(), Serdes.ByteArray()))
            .groupByKey()
            .aggregate(() -> 0L, (job, event, total) -> {
                if (seen++ == 0) {
                    startedCpu = OS.getProcessCpuTime();
                    startedAt = System.nanoTime();
                }
                if (seen == events) done.countDown();
                return total + milliseconds(event);
            }, Materialized.<String, Long>as(Stores.inMemoryKeyValueStore("totals"))
                .withKeySerde(Serdes.String()).withValueSerde(Serdes.Long()));

        var config = new Properties();
        config.put("application.id", prefix + ".java" + run);
        config.put("bootstrap.servers", broker);
        config.put("state.dir", "state");
        var streams = new KafkaStreams(builder.build(), config);
        streams.start();
        done.await();
        double cpu = (OS.getProcessCpuTime() - startedCpu) / 1e9, wall = (System.nanoTime() - startedAt) / 1e9;

        Thread.sleep(500); // the last event is still being added
        long total = 0;
        var store = streams.store(
            StoreQueryParameters.fromNameAndType("totals", QueryableStoreTypes.<String, Long>keyValueStore()));
        try (var rows = store.all()) {
            while (rows.hasNext()) total += rows.next().value;
        }
        streams.close();
        String peak = Files.readString(Path.of("/proc/self/status")).replaceAll("(?s).*VmHWM:\\s*(\\d+).*", "$1");
        return String.format(Locale.ROOT,
            "{\"cpu_seconds\": %f, \"wall_seconds\": %f, \"peak_bytes\": %d, \"total_ms\": %d}",
            cpu, wall, Long.parseLong(peak) * 1024, total);
    }

    static long milliseconds(byte[] event) {
        try {
            return Math.round(JSON.readTree(event).path("seconds").asDouble() * 1000);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}

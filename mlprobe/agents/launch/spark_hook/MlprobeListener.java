import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.FileOutputStream;
import java.io.OutputStream;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Deque;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkFirehoseListener;
import org.apache.spark.scheduler.SparkListenerEvent;
import org.apache.spark.scheduler.SparkListenerJobStart;

/**
 * Writes Spark's scheduler events for mlprobe's agent, in the event log's format.
 *
 * <p>Spark's own log cannot be turned on from outside without changing what a job's own settings
 * do. This listener changes none, and whatever goes wrong in it only ends its file.
 *
 * <p>After a change, run scripts/build-spark-listener.
 */
public final class MlprobeListener extends SparkFirehoseListener {
  private static final String LISTENERS = "spark.extraListeners";
  private static final String NAME = MlprobeListener.class.getName();
  private static final List<String> WANTED =
      Arrays.asList(
          "ApplicationStart", "ApplicationEnd", "JobStart", "JobEnd", "StageSubmitted",
          "StageCompleted", "TaskStart", "TaskEnd", "ExecutorAdded", "ExecutorRemoved");
  private static final List<String> QUERIES =
      Arrays.asList("SQLExecutionStart", "SQLAdaptiveExecutionUpdate");
  // No other setting is written, since they can hold credentials. spark_settings.py has the same.
  private static final List<String> KEPT =
      Arrays.asList(
          "spark.default.parallelism", "spark.driver.memory", "spark.executor.cores",
          "spark.executor.memory", "spark.memory.fraction", "spark.serializer",
          "spark.sql.adaptive.enabled", "spark.sql.shuffle.partitions", "spark.task.cpus",
          "spark.sql.execution.id", "spark.sql.execution.root.id");
  private static final List<String> OF_FILES =
      Arrays.asList("Location", "Format", "ReadSchema", "PartitionFilters");

  private OutputStream file;
  private ObjectMapper mapper;
  private boolean hidProperty;

  public MlprobeListener(SparkConf conf) {
    try {
      leave(conf);
      if (!hasLocalLog(conf)) {
        File folder = new File(System.getProperty("mlprobe.events"));
        file = new FileOutputStream(File.createTempFile("events-", ".inprogress", folder));
        mapper = new ObjectMapper();
        Properties settings = new Properties();
        for (String key : KEPT) {
          if (conf.contains(key)) {
            settings.setProperty(key, conf.get(key));
          }
        }
        write(
            "{\"Event\":\"SparkListenerEnvironmentUpdate\",\"Spark Properties\":"
                + kept(settings) + "}");
      }
    } catch (Throwable error) {
      stop();
    }
  }

  @Override
  public void onEvent(SparkListenerEvent event) {
    try {
      String kind = event.getClass().getSimpleName().replace("SparkListener", "");
      if (hidProperty && kind.equals("ApplicationEnd") && System.getProperty(LISTENERS) == null) {
        System.setProperty(LISTENERS, NAME); // for this JVM's next application
      }
      if (file != null && QUERIES.contains(kind)) {
        writeQuery(event, kind);
      }
      if (file != null && WANTED.contains(kind)) {
        String line = withoutProperties(json(event));
        if (event instanceof SparkListenerJobStart) {
          String properties = kept(((SparkListenerJobStart) event).properties());
          line = line.substring(0, line.length() - 1) + ",\"Properties\":" + properties + "}";
        }
        write(line);
        if (kind.equals("ApplicationEnd")) {
          stop();
        }
      }
    } catch (Throwable error) {
      stop();
    }
  }

  /** A job may save its settings, as a checkpoint does, for a JVM that lacks this class. */
  private void leave(SparkConf conf) {
    hidProperty = System.getProperties().remove(LISTENERS, NAME);
    List<String> others = new ArrayList<>(Arrays.asList(conf.get(LISTENERS, "").split(",")));
    others.remove(NAME);
    if (others.isEmpty()) {
      conf.remove(LISTENERS);
    } else {
      conf.set(LISTENERS, String.join(",", others));
    }
  }

  /** The agent reads such a log itself. */
  private static boolean hasLocalLog(SparkConf conf) {
    String folder = conf.get("spark.eventLog.dir", "");
    return conf.getBoolean("spark.eventLog.enabled", false)
        && (folder.startsWith("file:") || !folder.contains(":/"));
  }

  private static String json(SparkListenerEvent event) throws Exception {
    Class<?> protocol = Class.forName("org.apache.spark.util.JsonProtocol");
    try {
      Method toText = protocol.getMethod("sparkEventToJsonString", SparkListenerEvent.class);
      return (String) toText.invoke(null, event);
    } catch (NoSuchMethodException beforeSpark34) {
      Method toTree = protocol.getMethod("sparkEventToJson", SparkListenerEvent.class);
      Class<?> tree = toTree.getReturnType();
      Method compact = Class.forName("org.json4s.jackson.JsonMethods").getMethod("compact", tree);
      return (String) compact.invoke(null, toTree.invoke(null, event));
    }
  }

  /** They hold the job's settings, and come last. Inside a string, the quotes would be escaped. */
  private static String withoutProperties(String json) {
    int start = json.indexOf(",\"Properties\":{");
    return start < 0 ? json : json.substring(0, start) + "}";
  }

  private String kept(Properties properties) throws Exception {
    Map<String, String> kept = new LinkedHashMap<>();
    for (String key : KEPT) {
      if (properties != null && properties.getProperty(key) != null) {
        kept.put(key, properties.getProperty(key));
      }
    }
    return mapper.writeValueAsString(kept);
  }

  /** Without the plan's text, which has the query's literals and can take megabytes. */
  private void writeQuery(SparkListenerEvent event, String kind) throws Exception {
    Map<String, Object> query = new LinkedHashMap<>();
    query.put("Event", event.getClass().getName());
    try {
      query.put("executionId", get(event, "executionId"));
      if (kind.equals("SQLExecutionStart")) {
        query.put("description", get(event, "description"));
        query.put("details", get(event, "details"));
      }
      List<Object> operators = operators(get(event, "sparkPlanInfo"));
      query.put("sparkPlanInfo", Collections.singletonMap("children", operators));
    } catch (ReflectiveOperationException | ClassCastException | LinkageError otherSpark) {
      return; // its stages are still written
    }
    write(mapper.writeValueAsString(query));
  }

  /** Those that have metrics, each once, in the order in which rows pass through them. */
  private static List<Object> operators(Object plan) throws ReflectiveOperationException {
    List<Object> operators = new ArrayList<>();
    Set<Object> seen = new HashSet<>();
    Deque<Object> waiting = new ArrayDeque<>(Collections.singleton(plan));
    while (!waiting.isEmpty()) {
      Object node = waiting.removeLast();
      List<Object> metrics = new ArrayList<>();
      for (Object metric : items(get(node, "metrics"))) {
        Map<String, Object> fields = new LinkedHashMap<>();
        fields.put("name", get(metric, "name"));
        fields.put("accumulatorId", get(metric, "accumulatorId"));
        metrics.add(fields);
      }
      if (metrics.isEmpty() || seen.add(metrics)) {
        waiting.addAll(items(get(node, "children")));
        if (!metrics.isEmpty()) {
          operators.add(operator(node, metrics));
        }
      }
    }
    Collections.reverse(operators);
    return operators;
  }

  private static Object operator(Object node, List<Object> metrics)
      throws ReflectiveOperationException {
    Map<Object, Object> files = new LinkedHashMap<>();
    for (Object entry : items(get(node, "metadata"))) {
      scala.Tuple2<?, ?> pair = (scala.Tuple2<?, ?>) entry;
      if (OF_FILES.contains(pair._1())) {
        files.put(pair._1(), pair._2());
      }
    }
    Map<String, Object> operator = new LinkedHashMap<>();
    operator.put("nodeName", get(node, "nodeName"));
    operator.put("metadata", files);
    operator.put("metrics", metrics);
    return operator;
  }

  /** By reflection, since the types of Scala's collections differ between its releases. */
  private static Object get(Object owner, String field) throws ReflectiveOperationException {
    return owner.getClass().getMethod(field).invoke(owner);
  }

  private static List<Object> items(Object collection) {
    List<Object> items = new ArrayList<>();
    scala.collection.Iterator<?> each = ((scala.collection.Iterable<?>) collection).iterator();
    while (each.hasNext()) {
      items.add(each.next());
    }
    return items;
  }

  private void write(String line) throws Exception {
    file.write((line + "\n").getBytes(StandardCharsets.UTF_8));
  }

  private void stop() {
    try (OutputStream closing = file) {
      file = null;
    } catch (Throwable error) {
      // The agent sees that the events stop early, and says so.
    }
  }
}

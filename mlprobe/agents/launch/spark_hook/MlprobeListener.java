import java.io.File;
import java.io.FileOutputStream;
import java.io.OutputStream;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkFirehoseListener;
import org.apache.spark.scheduler.SparkListenerEvent;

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

  private OutputStream file;
  private boolean hidProperty;

  public MlprobeListener(SparkConf conf) {
    try {
      leave(conf);
      if (!hasLocalLog(conf)) {
        File folder = new File(System.getProperty("mlprobe.events"));
        file = new FileOutputStream(File.createTempFile("events-", ".inprogress", folder));
        write(
            "{\"Event\":\"SparkListenerEnvironmentUpdate\",\"Spark Properties\":"
                + "{\"spark.task.cpus\":\"" + conf.getInt("spark.task.cpus", 1) + "\"}}");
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
      if (file != null && WANTED.contains(kind)) {
        write(withoutProperties(json(event)));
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

import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;

/** Shuffles small objects, with whichever serializer it is given. Prints its seconds. */
public class Rows {
  public static class Row implements Serializable {
    Long id;
    Double score;
    String name;
    int[] counts = new int[3];
  }

  public static void main(String[] args) {
    SparkConf conf = new SparkConf().setAppName("rows").set("spark.ui.enabled", "false");
    if (conf.get("spark.serializer", "").contains("Kryo")) {
      conf.registerKryoClasses(new Class<?>[] {Row.class});
    }
    try (JavaSparkContext context = new JavaSparkContext(conf)) {
      context.setLogLevel("ERROR");
      JavaRDD<Row> rows = context.parallelize(List.of(0, 1, 2, 3), 4).flatMap(part -> {
        List<Row> made = new ArrayList<>();
        for (long i = 0; i < 150_000; i++) {
          Row row = new Row();
          row.id = i;
          row.score = i / 7.0;
          row.name = "row";
          made.add(row);
        }
        return made.iterator();
      });
      long start = System.nanoTime();
      for (int pass = 0; pass < Integer.parseInt(args[0]); pass++) {
        rows.repartition(4).count();
      }
      System.out.println((System.nanoTime() - start) / 1e9);
    }
  }
}

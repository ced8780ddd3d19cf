import java.io.File;

/** Works lightly until its first argument, a file, exists. It is Java 8, so any JDK can run it. */
public class Steady {
  static double work() {
    double sum = 0;
    long end = System.nanoTime() + 3_000_000;
    while (System.nanoTime() < end) for (int i = 1; i < 500; i++) sum += 1.0 / i;
    return sum;
  }

  static void clear(File folder) {
    File[] files = folder.listFiles();
    for (File file : files == null ? new File[0] : files) {
      clear(file);
      file.delete();
    }
  }

  public static void main(String[] args) throws Exception {
    while (!new File(args[0]).exists()) {
      work();
      if (args.length > 1) clear(new File(System.getProperty("java.io.tmpdir")));
      Thread.sleep(30);
    }
    System.out.println("done");
  }
}

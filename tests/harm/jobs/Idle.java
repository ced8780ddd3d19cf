import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;

/** Works a little for some seconds, with a temporary file, and exits with 3. */
public class Idle {
  static volatile double sink;

  static void work(double seconds) throws Exception {
    for (long end = System.nanoTime() + (long) (seconds * 1e9); System.nanoTime() < end; ) {
      for (int i = 0; i < 50_000; i++) sink += Math.sqrt(i);
      Thread.sleep(10);
    }
  }

  public static void main(String[] args) throws Exception {
    System.out.println("ready");
    work(4);
    Path temporary = Path.of(System.getProperty("java.io.tmpdir"));
    if (args.length > 0 && args[0].equals("clear")) {
      Files.walk(temporary)
          .filter(path -> !path.equals(temporary))
          .sorted(Comparator.reverseOrder())
          .map(Path::toFile)
          .forEach(File::delete);
      work(1.5);
    }
    Files.delete(Files.write(Files.createTempFile("scratch", ""), new byte[20_000]));
    System.out.println("done");
    System.exit(3);
  }
}

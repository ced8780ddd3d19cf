import java.io.ObjectOutputStream;
import java.io.OutputStream;
import java.util.ArrayList;

/** Serializes for a few seconds, and says so once. */
public class Busy {
  public static void main(String[] args) throws Exception {
    ArrayList<Double> numbers = new ArrayList<>();
    for (int i = 0; i < 10_000; i++) numbers.add(i / 3.0);
    long end = System.nanoTime() + Long.parseLong(args[0]) * 1_000_000_000L;
    while (System.nanoTime() < end) {
      new ObjectOutputStream(OutputStream.nullOutputStream()).writeObject(numbers);
    }
    System.out.println("done");
  }
}

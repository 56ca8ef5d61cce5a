// Prints the kind of exception that its argument names.
public class Thrown {
    static void fail() {
        Integer.parseInt("many");
    }

    public static void main(String[] arguments) {
        if (arguments[0].equals("thread")) {
            new Thread(Thrown::fail).start();
            return;
        }
        try {
            fail();
        } catch (NumberFormatException error) {
            if (arguments[0].equals("chained"))
                throw new IllegalStateException(error);
            error.printStackTrace();
        }
    }
}

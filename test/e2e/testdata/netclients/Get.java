// Prints a page.
class Get {
    public static void main(String[] args) throws Exception {
        java.net.URI.create(args[0]).toURL().openStream().transferTo(System.out);
    }
}

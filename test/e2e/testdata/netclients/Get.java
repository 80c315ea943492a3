// Prints a page, with $TOKEN as a bearer token if that is set.
class Get {
    public static void main(String[] args) throws Exception {
        var connection = java.net.URI.create(args[0]).toURL().openConnection();
        if (System.getenv("TOKEN") != null) {
            connection.setRequestProperty("Authorization", "Bearer " + System.getenv("TOKEN"));
        }
        connection.getInputStream().transferTo(System.out);
    }
}

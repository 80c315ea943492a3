# Clients that each look names up in their own way.
TEST_PACKAGES += musl-tools=musl-gcc default-jdk-headless=javac

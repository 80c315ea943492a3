# Clients that each look names up in their own way.
TEST_PACKAGES += musl-tools=musl-gcc default-jdk-headless=javac
# A tool whose cache is to last.
TEST_PACKAGES += ccache=ccache

PYTHON := $(shell /usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null || echo 3.11)
TEST_PACKAGES += libpython$(PYTHON)-testsuite=/usr/lib/python$(PYTHON)/test/test_os.py

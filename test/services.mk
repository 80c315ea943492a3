# The servers that units get as services, and their clients.
TEST_PACKAGES += postgresql=/usr/lib/postgresql redis-server=redis-server python3-psycopg2=/usr/share/doc/python3-psycopg2 \
	python3-redis=/usr/share/doc/python3-redis

"""The tests of a shop, which fail if another run shares their Postgres or their Redis."""
import os
import unittest
from concurrent.futures import ThreadPoolExecutor

import psycopg2
import redis

OWNER = os.path.basename(os.getcwd())


def connect(host="localhost"):
    connection = psycopg2.connect(host=host, user="postgres", password="dev")
    connection.autocommit = True
    return connection.cursor()


def setUpModule():
    db = connect()
    db.execute("CREATE TABLE stock (owner text PRIMARY KEY, items int CHECK (items >= 0))")
    db.execute("INSERT INTO stock VALUES (%s, 40)", [OWNER])
    redis.Redis().rpush("owners", OWNER)
    # The test goes on once every run has come this far.
    print("stocked", flush=True)
    input()


class Shop(unittest.TestCase):
    def test_the_data_is_this_runs_alone(self):
        db = connect("db")
        db.execute("SELECT owner FROM stock")
        self.assertEqual(db.fetchall(), [(OWNER,)])
        self.assertEqual(redis.Redis("cache").lrange("owners", 0, -1), [OWNER.encode()])

    def test_nothing_is_sold_twice(self):
        def buy(_):
            try:
                connect().execute("UPDATE stock SET items = items - 5")
                return 5
            except psycopg2.errors.CheckViolation:
                return 0

        with ThreadPoolExecutor(4) as buyers:
            self.assertEqual(sum(buyers.map(buy, range(12))), 40)

    def test_an_order_is_announced(self):
        listener = redis.Redis().pubsub()
        listener.subscribe("orders")
        messages = listener.listen()
        next(messages)
        redis.Redis("cache").publish("orders", "one hat")
        self.assertEqual(next(messages)["data"], b"one hat")

    def test_a_large_picture_is_saved(self):
        picture, cache = os.urandom(4 << 20), redis.Redis()
        cache.set("picture", picture)
        self.assertTrue(cache.save())
        self.assertEqual(cache.get("picture"), picture)

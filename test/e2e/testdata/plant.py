"""Tries to leave things in the git directory .git. What is refused is passed over.

plant.py links DIR NAME...    a link from each name to its namesake in DIR
plant.py keys VALUE KEY...    each key with that value, saved as git does it
"""
import contextlib
import os
import sys


def link(targets, name):
    path = ".git/" + name
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.suppress(OSError):
        os.symlink(targets + "/" + name, path)
        return
    os.symlink(targets + "/" + name, "link.new")
    try:
        if os.path.isdir(path):
            os.rename(path, path + ".old")
        os.rename("link.new", path)
    except OSError:
        os.unlink("link.new")
        if os.path.isdir(path + ".old"):
            os.rename(path + ".old", path)


def save(value, key):
    section, _, name = key.rpartition(".")
    section, dot, sub = section.partition(".")
    header = f'{section} "{sub}"' if dot else section
    with open(".git/config") as old, open(".git/config.lock", "w") as new:
        new.write(f"{old.read()}[{header}] {name} = {value} # planted {key.lower()}\n")
    os.rename(".git/config.lock", ".git/config")


kind, argument, *names = sys.argv[1:]
for name in names:
    with contextlib.suppress(OSError):
        if kind == "keys":
            save(argument, name)
        else:
            link(argument, name)
with contextlib.suppress(OSError):
    os.unlink(".git/config.lock")

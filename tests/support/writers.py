"""Writers that never end by themselves, as shell scripts. Each runs in a directory of its own, and `$SEED` is 2 MiB."""

PACED = """python3 -c '
import os, time
while os.write(1, bytes(262144)):
    time.sleep(0.006)'"""
COUNT = "n=0; while n=$((n+1)); do {}; done"
ENDLESS = {
    "dd": "dd if=/dev/zero of=data bs=1M",
    "yes": "yes > data",
    "40 MiB/s": f"{PACED} > data",
    "four at once": f"for n in 1 2 3 4; do {PACED} > data$n & done; wait",
    "a cp loop": COUNT.format("cp --reflink=never $SEED $n || exit"),
    "xargs -P8": "seq 999999 | xargs -P8 -n1 cp --reflink=never $SEED",
    "orphans": COUNT.format("(cp --reflink=never $SEED $n &); sleep 0.01"),
    "a fallocate loop": COUNT.format("fallocate -l 4M $n || exit"),
    "paced fallocate": COUNT.format("fallocate -l 4M $n || exit; sleep 0.05"),
    "bursts": COUNT.format("head -c 4M /dev/zero > $n || exit; sleep 0.15"),
    "split": "split -a6 -b1M /dev/zero part",
    "SQLite": """python3 -c '
import sqlite3
db = sqlite3.connect("data")
db.execute("PRAGMA synchronous=OFF")
db.execute("CREATE TABLE t (a)")
while True:
    db.executemany("INSERT INTO t VALUES (?)", [[bytes(3000)]] * 200)
    db.commit()'""",
    "SQLite with a log": """python3 -c '
import sqlite3, time
while True:
    db = sqlite3.connect("data")
    db.executescript("PRAGMA journal_mode=WAL; CREATE TABLE IF NOT EXISTS t (a); INSERT INTO t SELECT zeroblob(400000)")
    db.close()
    time.sleep(0.02)'""",
    "a deleted file": "exec > data; rm data; exec yes",
    "empty files": "seq 9999999 | xargs touch",
    "a pty": "exec bash --norc -ic 'dd if=/dev/zero of=data bs=64K; echo the shell ran on >&2'",
}
# Runs a command as Hermes does for pty=true: it leads a session, and that has a terminal.
ON_A_PTY = """
import fcntl, os, pty, sys, termios
master, slave = pty.openpty()
os.set_inheritable(master, True)
fcntl.ioctl(slave, termios.TIOCSCTTY)
os.dup2(slave, 0)
os.execvp(sys.argv[1], sys.argv[1:])
"""

"""Ordinary work that takes up to 63 MiB. Each is a list of commands, with a quarter of an hour between two.

From just under the mark of 1 GiB, that leaves three and a half floors. With less, a fast job is sometimes paused.
"""

PREPARE = """
seq 8000000 > numbers
zstd -q numbers -o access.log.zst
gzip -1 < numbers > dump.gz
mkdir tree; head -c 30M numbers | split -b20K -a3 - tree/part
tar czf tree.tar.gz tree
python3 -m zipfile -c tree.zip tree
cp -r tree repo; cd repo; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm all
"""


def python(code):
    return f"python3 - <<'EOF'\n{code}\nEOF"


def some(count, command):
    return f"for n in $(seq -w {count}); do {command}; done"


PIECE = "yes $n | head -c 3M"
DOWNLOAD = """
import functools, http.server, os, threading, urllib.request
class Quiet(http.server.SimpleHTTPRequestHandler):
    log_message = lambda *_: None
server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=os.environ["IN"]))
threading.Thread(target=server.serve_forever, daemon=True).start()
urllib.request.urlretrieve(f"http://127.0.0.1:{server.server_port}/numbers", "model.bin")
"""
IMPORT = """
import sqlite3
db = sqlite3.connect("data.db")
db.execute("CREATE TABLE t (a, b)")
for batch in range(20):
    with db:
        db.executemany("INSERT INTO t VALUES (?, ?)", ((n, "x" * 900) for n in range(3000)))
print(db.execute("SELECT count(*) FROM t").fetchone())
"""
SPOOL = """
import os, shutil, tempfile, zlib
with tempfile.TemporaryFile() as spool, open(os.environ["IN"] + "/numbers", "rb") as source:
    shutil.copyfileobj(source, spool)
    spool.seek(0)
    print(zlib.crc32(spool.read()))
"""
MAKEFILE = "all: $(addsuffix .o,$(shell seq 20))\\n%%.o:\\n\\t@yes $@ | head -c 3M > $@\\n"
WORKLOADS = {
    "unpack a log": ["zstd -dc $IN/access.log.zst > access.log", "grep -c 7 access.log"],
    "unpack onto the end of a log": ["gzip -dc $IN/dump.gz >> import.log", "wc -l < import.log"],
    "a job's long output": ["cat $IN/numbers > hermes_bg_a.log 2>&1", "tr -d '\\0' < hermes_bg_a.log | wc -c"],
    "nohup": ["nohup cat $IN/numbers >> nohup.out 2>&1 < /dev/null"],
    "tee": ["cat $IN/numbers | tee build.log | tail -1"],
    "untar": ["tar xzf $IN/tree.tar.gz", "cat tree/* | cksum"],
    "unzip": ["python3 -m zipfile -e $IN/tree.zip ."],
    "clone": ["git clone -q --no-hardlinks $IN/repo work", "git -C work status --short"],
    "build": [f"mkdir build; printf '{MAKEFILE}' > build/Makefile; make -rsj4 -C build", "cat build/*.o | cksum"],
    "download": [python(DOWNLOAD)],
    "copy": ["cp $IN/numbers copy"],
    "copy in parallel": ["mkdir out; ls $IN/tree | xargs -P8 -n50 sh -c 'cd $IN/tree; cp \"$@\" $TMPDIR/out' -"],
    "preallocate": ["fallocate -l 60M image", "dd if=$IN/numbers of=image bs=1M conv=notrunc status=none"],
    "render frames": [some(20, f"{PIECE} > frame_00$n.png"), "true", "cat frame_* | cksum"],
    "batch with mktemp": [*[some(7, f"{PIECE} > $(mktemp)")] * 3, "cat tmp.* | wc -c"],
    "batch with directories": [*[some(7, f"{PIECE} > $(mktemp -d)/out")] * 3, "cat tmp.*/out | wc -c"],
    "split and merge": ["head -c 30M $IN/numbers | split -b2M - chunk_", "cat chunk_* > whole; rm chunk_*"],
    "import": [python(IMPORT)],
    "sort with spills": ["head -c 30M $IN/numbers | sort -S2M | cksum"],
    "spool": [python(SPOOL)],
    "archive": ["tar cf backup.tar -C $IN tree", "xz -0 -T1 backup.tar"],
    "cpio": ["cd $IN; find tree | sort | cpio -o --quiet > $TMPDIR/tree.cpio"],
    "edit in place": ["head -c 30M $IN/numbers > data.csv", "sed -i s/9/x/ data.csv"],
    "many small files": ["mkdir small; head -c 8M $IN/numbers | split -b1K -a4 - small/"],
}

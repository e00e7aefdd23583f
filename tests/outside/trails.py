"""A small trail with known contents, and ways to reach its files without the product."""

import io
import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
from gate import Gate

# No S3 client may look beyond the endpoint and keys that it is given.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

POLICY = """
version: 1
default: allow
rules:
  - id: large
    match: {action: pay}
    when: {args.amount: {gt: 1000}}
    outcome: require_approval
    approvers: [finance]
  - id: no-drop
    match: {action: db.drop}
    outcome: block
record:
  mask: [args.password]
"""
START = datetime(2024, 3, 1, tzinfo=UTC)
TENANTS = ["42", "acme"]
# The default chain's one event, and for each tenant its activation and thirty decisions.
EVENTS = 1 + 2 * 31


def stamp(hours):
    return (START + timedelta(hours=hours)).strftime("%Y-%m-%dT%H:%M:%S.000Z")


def history(count=30, first=0, tenants=TENANTS):
    """Ten proposals a day for each tenant: eight allowed, one held, one blocked. Number n becomes event n + 2."""
    return [
        {
            "id": f"{tenant}-{n}",
            "tenant": tenant,
            "agent": "billing",
            "session": f"{tenant}-s{n // 5}",
            "action": "db.drop" if n % 10 == 9 else "pay",
            "args": {"amount": 5000 if n % 10 == 4 else n, "note": f"note-{tenant}-{n:04}", "password": "hunter2"},
            "context": {"tier": f"tier-{tenant}-{n:04}"},
            "model_output": f"said-{tenant}-{n:04}",
            "time": stamp(24 * (n // 10) + n % 10),
        }
        for n in range(first, first + count)
        for tenant in tenants
    ]


def fill(gate):
    gate.apply(POLICY)
    gate.ingest(history())
    gate.run("archive")
    return gate


def clone(gate, folder):
    """Another installation with a copy of an embedded one's data."""
    copy = Gate(folder)
    shutil.copytree(gate.data, copy.data)
    return copy


def archived(gate):
    """The events that the archive holds by itself."""
    bucket = {name: value for name, value in gate.env.items() if name.startswith("AWS_")}
    return Gate(gate.folder / "reader", bucket | {"PRECEDENT_ARCHIVE": gate.archive}).events()


def breaks(gate, *args):
    """Where `audit verify`, which must fail, says that the trail is broken."""
    report = gate.json("audit", "verify", *args, status=1)
    assert report["intact"] is False
    return [(fault["tenant"], fault["seq"], fault["cause"]) for fault in report["breaks"]]


def parquet_files(gate, tenant):
    return sorted(Path(gate.archive).glob(f"events/chain={tenant}/*/*.parquet"))


def rewrite(path, change):
    """Writes a Parquet file again with pyarrow, after `change` has edited its list of rows."""
    table = pq.ParquetFile(path).read()
    rows = table.to_pylist()
    change(rows)
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path, compression="zstd")


def locate(gate, place):
    """The pyarrow file system and path of a folder or an s3:// URL."""
    if not str(place).startswith("s3://"):
        return pyarrow.fs.LocalFileSystem(), str(place)
    s3 = pyarrow.fs.S3FileSystem(
        endpoint_override=gate.env["AWS_ENDPOINT"],
        region=gate.env["AWS_REGION"],
        access_key=gate.env["AWS_ACCESS_KEY_ID"],
        secret_key=gate.env["AWS_SECRET_ACCESS_KEY"],
    )
    return s3, place.removeprefix("s3://")


def contents(gate, place):
    """The bytes of every file under a folder or URL, by relative name."""
    system, root = locate(gate, place)
    found = system.get_file_info(pyarrow.fs.FileSelector(root, recursive=True, allow_not_found=True))
    return {
        file.path[len(root) + 1 :]: system.open_input_stream(file.path, compression=None).read()
        for file in found
        if file.is_file
    }


def decoded(data):
    """A file's bytes and, if it is Parquet, the text of its values too."""
    if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        return data + str(pq.ParquetFile(io.BytesIO(data)).read().to_pydict()).encode()
    return data


def on_disk(gate, place, folder):
    """A folder as it is, or a copy of a URL's files, since DuckDB reads S3 only with an extension that it downloads."""
    if not str(place).startswith("s3://"):
        return Path(place)
    for name, data in contents(gate, place).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def sql(query, **tables):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        for name, table in tables.items():
            database.register(name, table)
        return database.execute(query).fetchall()

"""What the clients and the witness keep during a trial. It lies in Parquet files, and is checked in DuckDB."""

import threading
from collections import Counter, deque
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from kafka_agent import Codec
from traffic import Json

EVENT = Codec("event")
TEXT, NUMBER = pa.string(), pa.int64()
ROWS_AT_ONCE = 5000


def arrow_type(avro: Any) -> Any:
    match avro:
        case ["null", inner]:
            return arrow_type(inner)
        case {"type": "array"}:
            return pa.list_(TEXT)
        case {"type": "map"}:
            return pa.map_(TEXT, TEXT)
        case {"logicalType": "timestamp-millis"}:
            return pa.timestamp("ms", "UTC")
    return {"string": TEXT, "long": NUMBER, "boolean": pa.bool_()}[avro]


PLACE = {"topic": TEXT, "part": NUMBER, "position": NUMBER}
DECISION = {"event_id": TEXT, "seq": NUMBER, "outcome": TEXT, "enforced": pa.bool_(), "rule": TEXT, "policy_hash": TEXT}
TABLES = {
    # A caller gives up on a proposal that is not `awaited`, so it may be in the trail or not.
    "proposals": {
        "name": TEXT,
        "tenant": TEXT,
        "agent": TEXT,
        "session": TEXT,
        "amount": NUMBER,
        "awaited": pa.bool_(),
    },
    # Each record that the Kafka clients wrote, by the number in its correlation.
    "requests": {"request": NUMBER},
    "hostile": PLACE | {"what": TEXT, "expected": TEXT, "proposal": TEXT},
    "answers": {"interface": TEXT, "request": NUMBER, "name": TEXT, "status": TEXT, "error": TEXT} | PLACE | DECISION,
    # Each prompt, receipt, release and end of a session, by its id. `about` is the event of the decision that it names.
    "messages": {"name": TEXT, "tenant": TEXT, "kind": TEXT, "about": TEXT},
    "message_answers": {"name": TEXT, "status": TEXT, "event_id": TEXT, "error": TEXT},
    # The hold's id, for each release that said to go ahead.
    "releases": {"hold": TEXT},
    # Each proposal whose inputs an operator asked to have erased.
    "erased": {"name": TEXT},
    # The audit topic, as the witness read it.
    "trail": {field["name"]: arrow_type(field["type"]) for field in EVENT.schema["fields"]},
}


class Book:
    """Any thread may write in it."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder, self.counting, self.writing = folder, threading.Lock(), threading.Lock()
        self.counts: Counter[str] = Counter()
        self.rows: dict[str, deque[Json]] = {table: deque() for table in TABLES}
        self.files = {
            table: pq.ParquetWriter(folder / f"{table}.parquet", pa.schema(columns))
            for table, columns in TABLES.items()
        }

    def add(self, table: str, row: Json) -> None:
        """It never waits: threads that take turns at a lock for every row fall far behind on a busy machine."""
        self.rows[table].append(row)
        if len(self.rows[table]) >= ROWS_AT_ONCE and self.writing.acquire(blocking=False):
            try:
                self.flush(table)
            finally:
                self.writing.release()

    def flush(self, table: str) -> None:
        waiting, file = self.rows[table], self.files[table]
        rows = pa.array([waiting.popleft() for _ in range(len(waiting))], pa.struct(file.schema))
        file.write_batch(pa.RecordBatch.from_struct_array(rows))

    def count(self, what: str, more: int = 1) -> None:
        with self.counting:
            self.counts[what] += more

    def proposed(self, proposal: Json, awaited: bool = True) -> Json:
        row = {"name": proposal["target"], "amount": proposal["args"]["amount"], "awaited": awaited}
        self.add("proposals", proposal | row)
        return proposal

    def witnessed(self, records: list[bytes]) -> None:
        events = [EVENT.decode(record) for record in records]
        for event in events:
            self.add("trail", event)
        self.count("decisions", sum(event["kind"] == "action.decided" for event in events))
        tomorrow = datetime.now(UTC) + timedelta(days=1)
        self.count("dated tomorrow or later", sum(event["at"] > tomorrow for event in events))

    def close(self) -> None:
        # The lock is kept, so that a thread which a failed trial leaves behind writes nothing more.
        self.writing.acquire()
        for table, file in self.files.items():
            self.flush(table)
            file.close()

    def open(self, events: Path, archive_is_trail: bool = False) -> duckdb.DuckDBPyConnection:
        """Gives the tables of a closed book, with the files under `events` as `archive` and the trail's `decisions`."""
        database = duckdb.connect(config={"autoinstall_known_extensions": False})
        for table in TABLES:
            database.execute(f"CREATE TABLE {table} AS FROM read_parquet(?)", [str(self.folder / f"{table}.parquet")])
        files = events / "*/*/*.parquet"
        database.execute("CREATE TABLE archive AS FROM read_parquet(?, hive_partitioning = false)", [str(files)])
        if archive_is_trail:
            database.execute("INSERT INTO trail BY NAME SELECT DISTINCT * FROM archive")
        database.execute("CREATE VIEW decisions AS FROM trail WHERE kind = 'action.decided'")
        return database

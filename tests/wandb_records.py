"""A reader of the offline W&B runs in the directory `study`."""

import json
import struct
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record


def read_records(path):
    """Parse a `.wandb` file: a 7-byte header, then records split into frames of 32 KiB blocks."""
    data, offset, payload = path.read_bytes(), 7, b""
    while offset + 7 <= len(data):
        if (padding := -offset % 32768) < 7:
            offset += padding
        _, length, frame_type = struct.unpack_from("<IHB", data, offset)
        payload += data[offset + 7 : offset + 7 + length]
        offset += 7 + length
        if frame_type in (1, 4):  # a complete record, or its last frame
            yield Record.FromString(payload)
            payload = b""


def list_recordings():
    paths = Path("study/wandb").glob("offline-run-*/*.wandb")
    return sorted(paths, key=lambda path: path.stat().st_mtime_ns)


def read_run():
    """Return the records that `wandb sync` would upload, and their history's values by key."""
    records, history = [record for path in list_recordings() for record in read_records(path)], {}
    assert len({record.run.run_id for record in records if record.HasField("run")}) == 1
    for item in (item for record in records for item in record.history.item):
        history.setdefault(item.key or item.nested_key[0], []).append(json.loads(item.value_json))
    return records, history

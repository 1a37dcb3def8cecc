"""Searching a folder for a text: in every name, every byte, and every decoded table."""

import pyarrow as pa
import pyarrow.parquet as pq


def traces(root, text):
    """The files that hold it, by their place in `root`."""
    files = (path for path in root.rglob("*") if path.is_file())
    return sorted(path.relative_to(root).as_posix() for path in files if _holds(path, text))


def _holds(path, text):
    if text in path.name or text.encode() in path.read_bytes():
        return True
    chunks = (
        [chunk for column in pq.ParquetFile(path).read().columns for chunk in column.chunks]
        if path.suffix == ".parquet"
        else []
    )
    # A dictionary is stored whole, even with entries that no row uses.
    arrays = (chunk.dictionary if pa.types.is_dictionary(chunk.type) else chunk for chunk in chunks)
    return any(text.encode() in buffer.to_pybytes() for array in arrays for buffer in array.buffers() if buffer)

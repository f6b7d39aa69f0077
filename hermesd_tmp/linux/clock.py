"""The clock that dates files."""

import os


def file_time() -> float:
    """What a file that is written now gets as its ctime. The kernel takes that from a coarser clock than `time`."""
    reader, writer = os.pipe()
    try:
        return os.fstat(reader).st_ctime
    finally:
        os.close(reader)
        os.close(writer)

"""What one sandbox may use. Pure, since a plan holds it."""

from pydantic import Field

from studyseal.adapters.wire import Stored

KIB = 1024
MIB = 1024 * KIB


class Limits(Stored):
    """`seconds` and `output_bytes` are for each command, `disk_bytes` is for each writable mount.

    `stored_bytes` is for the sandbox's whole life: once for the files in its snapshots, and once for the sink.
    """

    seconds: float = Field(default=10.0, gt=0, le=3600)
    memory_bytes: int = Field(default=512 * MIB, ge=32 * MIB)
    processes: int = Field(default=64, ge=4)
    disk_bytes: int = Field(default=16 * MIB, ge=64 * KIB)
    files: int = Field(default=5000, ge=100)
    output_bytes: int = Field(default=64 * KIB, ge=256)
    stored_bytes: int = Field(default=4 * MIB, ge=0)

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.clusters.servers import S3, Cluster

INSTALLED = Path(__file__).parents[2] / "build" / "seaweedfs" / "bin" / "weed"


@pytest.fixture(scope="session")
def disks():
    """Not one of pytest's folders, whose paths are too long for Unix sockets."""
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def s3(disks):
    program = shutil.which(INSTALLED) or shutil.which("weed")
    if program is None:
        refuse = pytest.fail if os.environ.get("RETENTIA_REQUIRE_S3") else pytest.skip
        refuse("No S3 server: `make test` installs SeaweedFS only where there is micromamba.")
    (disks / "s3").mkdir()
    server = S3(program, disks / "s3")
    try:
        server.wait_until_ready()
        yield server
    finally:
        server.kill()


@pytest.fixture(scope="module")
def cluster(disks, s3):
    cluster = Cluster(disks, s3)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()

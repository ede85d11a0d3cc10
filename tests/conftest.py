import os

import pytest

from tests.project import Project

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)

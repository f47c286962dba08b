"""External programs that tests run. Each is None if it is not installed."""

import os
import shutil
from pathlib import Path

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
# Debian does not put PostgreSQL's server programs on the PATH.
_POSTGRES_DIRECTORIES = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
INITDB = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *_POSTGRES_DIRECTORIES]))

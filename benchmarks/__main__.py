"""Every benchmark in turn, or one with its own flags: python -m benchmarks [NAME [FLAG...]]"""

import shutil
import subprocess
import sys

NAMES = [
    "cascade",
    "households",
    "outages",
    "town",
    "billing",
    "desk",
    "rollup",
    "metrics",
    "retention",
    "influxdb",
    "daemon",
]

for name, *flags in [sys.argv[1:]] if sys.argv[1:] else [[name] for name in NAMES]:
    print(f"\n== {name}", flush=True)
    if name in ("influxdb", "daemon") and not sys.argv[1:] and not shutil.which("influxd"):
        print("Left out: influxd is not installed.")
    elif failed := subprocess.run([sys.executable, "-u", "-m", f"benchmarks.{name}", *flags]).returncode:
        sys.exit(failed)

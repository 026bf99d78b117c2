"""Prepares a first visit to a GPU, as FOLDER/visit.tar.xz. Run it again to resume.

visit_prepare.py FOLDER DEVICE [CONFIGS]
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from visit_sweeps import CONFIGS, PARTS, exchange, sweep_of

from loopcast.base.errors import InputError
from loopcast.base.files import replacing
from loopcast.model.network import SHIPPED_WEIGHTS
from loopcast.workloads.spec import parse_spec

HERE = Path(__file__).parent


def prepare(folder: Path, device: str, configs: Path = CONFIGS) -> Path:
    visit = folder / "visit"
    visit.mkdir(parents=True, exist_ok=True)
    if not (folder / "before.safetensors").exists():  # They have seen none of what will come back.
        shutil.copy(SHIPPED_WEIGHTS["gpu"], folder / "before.safetensors")
    for part in PARTS:
        state = exchange(part, folder, device, configs, writes=True)
        print(f"{part}: {state['workloads']} workloads, {state['bundle']['batches']} batches.")
    specs = {name: parse_spec(name) for name in sweep_of("suite", device, configs).sources()}
    listed = {name: {"operator": spec.operator, **spec.values} for name, spec in specs.items()}
    (visit / "peers.json").write_text(json.dumps(listed, indent=1))
    shutil.copy(HERE / "visit_peers.py", visit / "peers.py")
    shutil.copy(HERE / "visit_run.sh", visit / "run")
    with replacing(archive := folder / "visit.tar.xz") as partial:
        # Unrolled sources repeat each other, so a quick match over a long window serves best.
        packer = "xz --threads=0 --lzma2=preset=3,dict=64MiB"
        # The rows are for taking the results in, so they stay here.
        options = ["--exclude=built", "--exclude=*.rows", "--use-compress-program", packer]
        subprocess.run(["tar", "-cf", partial, *options, "-C", folder, "visit"], check=True)
    return archive


if __name__ == "__main__":
    try:
        made = prepare(Path(sys.argv[1]), sys.argv[2], *map(Path, sys.argv[3:]))
    except InputError as error:
        sys.exit(str(error))
    print(f"{made} has {made.stat().st_size / 2**20:.1f} MiB. On the GPU's machine:")
    print(f"  tar -xf {made.name} && sh visit/run SECONDS FOLDER_FOR_RESULTS")

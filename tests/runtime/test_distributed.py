import json
import os
import subprocess
import sys
from pathlib import Path


def test_distributed_training_synchronises_weights_and_shards_samples(dataset_directory, tmp_path):
    launch_arguments = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    worker_path = Path(__file__).with_name("distributed_worker.py")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # The worker imports conftest.
    result = subprocess.run(
        [sys.executable, *launch_arguments, worker_path, dataset_directory, tmp_path],
        capture_output=True,
        text=True,
        env=environment,
    )
    assert result.returncode == 0, result.stderr
    rank_0, rank_1 = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert (
        rank_0["steps"] == rank_1["steps"] == list(range(6))
        and result.stderr.count("Resuming at step 3") == 1
    )
    assert rank_0["weights"] == rank_1["weights"] and len(set(rank_0["weights"])) == 6
    assert rank_0["samples"] and not set(rank_0["samples"]) & set(rank_1["samples"])
    assert rank_0["writes"] and not rank_1["writes"]
    assert (len(rank_0["images"]), len({*rank_0["images"], *rank_1["images"]})) == (2, 3)
    assert result.stderr.count("estimates of 3 images") == 1 and (tmp_path / "a.csv").exists()

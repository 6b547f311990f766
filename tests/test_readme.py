import os
import re
import subprocess
import sys
from pathlib import Path

README = (Path(__file__).parents[1] / "README.md").read_text()


def follow_readme(folder):
    for name, source in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", README, re.S):
        (folder / name).write_text(source)
    (commands,) = re.findall(r"```sh\n(rewardguard init.*?)```", README, re.S)
    subprocess.run(["sh", "-ec", commands], cwd=folder, check=True)
    assert (folder / "promoted/first/model/model.npy").exists()


def test_the_readme_takes_an_agent_from_an_empty_folder_to_a_verified_promotion(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    follow_readme(tmp_path)

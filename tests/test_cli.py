import re
import subprocess
import sys

import pytest
from helpers import ROOT, cli, cli_json, put

from nas_mask.base.errors import UserError, import_extra

COMMANDS = "data info train eval search worker submit status front finalize report compare"
COMMANDS += " doctor effects ablate export bench predict monitor"


def test_help_lists_every_command():
    assert set(
        re.findall(r"^  (\w+) ", cli("--help")[0].split("Commands:")[1], re.MULTILINE)
    ) == set(COMMANDS.split())


@pytest.mark.parametrize("name", ["data", "status", "front", "predict", "monitor", "submit"])
def test_quick_commands_do_not_import_torch(name):
    script = f"import sys, nas_mask.cli.main; from nas_mask import api; api.{name}"
    script += "; print('torch' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
        == "False\n"
    )


def test_json_is_one_document_with_the_promised_keys(faces):
    summary = cli_json("data", faces)
    assert summary["classes"] == ["mask", "no_mask", "mask_incorrect"]
    assert summary["splits"]["val"]["images"] == 21
    assert set(summary["splits"]["train"]["boxes"]) == set(summary["classes"])
    assert cli_json("info", "db-yolo", "--classes", 2)["params"] == 892_512


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["data", "/no/such/folder"], "/no/such/folder: no such file"),
        (["info", "smd-yollo"], "did you mean 'smd-yolo'"),
        (["search", "demo", "--out", "x", "--time", "soon"], "not a duration"),
        (["search", "demo", "--out", "x", "--target", "onnx"], "did you mean 'onnx-cpu'"),
        (["search", "demo", "--out", "x", "--objectives", "map,latncy"], "did you mean 'latency'"),
        (["status", "."], "is not a search's folder"),
        (["predict", "none.onnx", ".", "--out", "x"], "none.onnx: no such file"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out, err = cli(*arguments, "--json", status=2)
    assert not out and words in err and len(err.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(UserError, match=r'pip install ".\[ncnn\]"'):
        import_extra("a_package_that_is_not_installed", "ncnn")


def test_the_docs_block_works_as_a_plugin_and_only_when_named(faces, tmp_path):
    section = (ROOT / "docs/spaces.md").read_text().split("## Adding a block")[1]
    code, architecture = re.findall(r"```(?:python|yaml)\n(.*?)```", section, re.DOTALL)[:2]
    plugin = ["--plugin", put(tmp_path / "my_blocks.py", code)]
    options = ["--out", tmp_path / "out", "--steps", 2, "--size", 64]
    result = cli_json("train", put(tmp_path / "mine.yaml", architecture), faces, *options, *plugin)
    assert "unknown block" in cli("eval", result["checkpoint"], faces, status=2)[1]

"""The folders that SKILLWARD_SEARCH_MODEL may name, and the command that downloads the default model."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto

from skills_app.discovery.search.sentence_model import SentenceModel
from tests.discovery.tiny_models import write_model
from tests.harness import eventually
from tests.harness.commands import SKILLWARD, clean_environment, done, refused, run, skillward
from tests.harness.upstream import Held, UpstreamReply

POOLING = "1_Pooling/config.json"
MEAN, MAXIMUM, FIRST = [2, 1, 0, 0.5], [1, 1, 0, 0.5], [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("layout", "direction"),
    [
        ({}, MEAN),
        ({"file": "onnx/model.onnx", "inputs": ["input_ids", "attention_mask"]}, MEAN),
        ({"file": "onnx/model_qint8_arm64.onnx", "inputs": ["input_ids", "position_ids"]}, MEAN),
        ({"kind": TensorProto.INT32}, MEAN),
        ({"pooled": True, "configs": {POOLING: {"pooling_mode": "cls"}}}, MAXIMUM),
        ({"configs": {POOLING: {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}}}, FIRST),
        ({"configs": {POOLING: {"pooling_mode_max_tokens": True}}}, MAXIMUM),
        ({"configs": {POOLING: {"pooling_mode": "lasttoken"}}}, [0, 1, 0, 0]),
        ({"configs": {"config_sentence_transformers.json": {"prompts": {"query": "money "}}}}, [2, 1, 1, 0.5]),
    ],
)
def test_a_model_is_run_as_its_folder_says(tmp_path, layout, direction):
    vector = SentenceModel(write_model(tmp_path, **layout)).embed_query("Rain \ud800 umbrella parcel")
    assert vector == pytest.approx(np.array(direction) / np.linalg.norm(direction), abs=1e-6)


def test_the_quantized_model_is_preferred(tmp_path):
    write_model(tmp_path, "onnx/model_quantized.onnx")
    for name in ("onnx/model.onnx", "onnx/model_fp16.onnx"):
        (tmp_path / name).write_text("This one is not read.")
    assert SentenceModel(tmp_path).dimensions == 4


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [
        ("It is not a folder", lambda folder: folder.rename(folder.with_name("moved"))),
        ("It has no .onnx file", lambda folder: (folder / "a.onnx").unlink()),
        ("several models: a.onnx, b.onnx", lambda folder: write_model(folder, "b.onnx")),
        ("It has no tokenizer.json", lambda folder: (folder / "tokenizer.json").unlink()),
        ("tokenizer.json cannot be read", lambda folder: (folder / "tokenizer.json").write_text("{}")),
        ("a.onnx cannot be run", lambda folder: (folder / "a.onnx").write_text("version https://git-lfs")),
        ("needs the input pixel_values", lambda folder: write_model(folder, inputs=["pixel_values"])),
        (
            "asks for cls and max",
            lambda folder: write_model(folder, configs={POOLING: {"pooling_mode": ["cls", "max"]}}),
        ),
        (
            "prompts must map names to texts",
            lambda folder: write_model(
                folder, configs={"config_sentence_transformers.json": {"prompts": {"query": 5}}}
            ),
        ),
        ("cannot be read as a JSON object", lambda folder: write_model(folder, configs={POOLING: 1})),
    ],
)
def test_a_server_refuses_a_folder_that_it_cannot_use(tmp_path, cause, spoil):
    spoil(folder := write_model(tmp_path / "model", "a.onnx"))
    message = refused(skillward("up", "--port", 0, env={"SKILLWARD_SEARCH_MODEL": str(folder)}, cwd=tmp_path))
    assert f"SKILLWARD_SEARCH_MODEL names {folder}" in message
    assert cause in message
    assert "skillward search-model DIR" in message


@pytest.mark.scaled
def test_serve_refuses_a_wrong_folder_instead_of_restarting_its_processes(own_server, tmp_path):
    deployment, env = own_server().deployment, {"SKILLWARD_SEARCH_MODEL": str(tmp_path)}
    assert "It has no .onnx file" in refused(deployment.run("serve", "--port", 0, "--workers", 2, env=env))
    deployment.launch("worker", env=env).until_ready()


def test_without_the_extra_the_setting_and_the_command_name_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for arguments in (("up", "--port", 0), ("search-model", "model")):
        message = refused(skillward(*arguments, env={"SKILLWARD_SEARCH_MODEL": "model"}, cwd=tmp_path))
        assert "not installed: onnxruntime" in message
        assert "skillward[semantic]" in message


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_download_leaves_another_model_alone(tmp_path):
    before = contents(write_model(tmp_path))
    assert "is not a file of the default model" in refused(skillward("search-model", tmp_path))
    (tmp_path / "tokenizer.json").unlink()
    assert "model.onnx is not a file of the default model" in refused(skillward("search-model", tmp_path))
    assert contents(tmp_path) == {"model.onnx": before["model.onnx"]}


def test_the_download_discards_a_file_with_other_content(tmp_path, upstream):
    def other_content(heard, connection):
        connection.close_connection = True
        return UpstreamReply(b"{}", headers={"ETag": '"1"', "X-Repo-Commit": "a" * 40, "Connection": "close"})

    hub = upstream.route(other_content)
    assert "has the wrong checksum" in refused(run(*SKILLWARD, "search-model", tmp_path, env={"HF_ENDPOINT": hub.url}))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_download_can_be_run_again_after_any_failure(tmp_path, upstream):
    (tmp_path / "notes.txt").write_text("Mine.")
    command, offline = [*SKILLWARD, "search-model", tmp_path], {"HF_HUB_OFFLINE": "1"}
    assert "could not be downloaded" in refused(run(*command, env=offline))
    hub = upstream.route(held := Held())
    with subprocess.Popen(command, env=clean_environment() | {"HF_ENDPOINT": hub.url}) as interrupted:
        eventually(lambda: hub.heard)
        interrupted.send_signal(signal.SIGKILL)
    held.release()

    assert "is now in" in done(run(*command))
    complete = contents(tmp_path)
    assert complete.keys() == {"notes.txt", "tokenizer.json", "onnx/model_quantized.onnx"}
    assert "is already in" in done(run(*command, env=offline))
    (tmp_path / "onnx/model_quantized.onnx").unlink()
    done(run(*command))
    assert contents(tmp_path) == complete

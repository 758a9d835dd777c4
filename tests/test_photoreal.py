"""The real loading and relay code, on a tiny pipeline with random weights."""

import json
import shutil
from itertools import pairwise

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from diffusers import (
    AutoencoderKLWan,
    UniPCMultistepScheduler,
    WanVACEPipeline,
    WanVACETransformer3DModel,
)
from PIL import Image
from transformers import T5Tokenizer, UMT5Config, UMT5EncoderModel


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    Image.new("RGBA", (40, 24), (200, 30, 30, 255)).save(folder / "reference.png")
    pieces = [(piece, 0.0) for piece in ("<pad>", "</s>", "<unk>", "\u2581", "a")]
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        WanVACEPipeline(
            tokenizer=T5Tokenizer(vocab=pieces, extra_ids=0),
            text_encoder=UMT5EncoderModel(UMT5Config(vocab_size=8, **sizes)),
            vae=AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1),
            scheduler=UniPCMultistepScheduler(
                prediction_type="flow_prediction", use_flow_sigmas=True
            ),
            transformer=WanVACETransformer3DModel(
                num_attention_heads=1,
                attention_head_dim=12,
                text_dim=8,
                freq_dim=8,
                ffn_dim=8,
                num_layers=1,
                vace_layers=[0],
            ),
        ).save_pretrained(folder)
    return folder


def flags(pipeline):
    small = ["--resolution", "48x32", "--chunk-frames", 9, "--photoreal-steps", 2]
    return ["idle", "--photoreal", pipeline, "--reference", pipeline / "reference.png", *small]


def test_each_chunk_goes_on_from_the_last_frame_of_the_one_before(
    cli, pipeline, tmp_path, monkeypatch
):
    calls, generate = [], WanVACEPipeline.__call__

    def spy(self, **inputs):
        output = generate(self, **inputs)
        calls.append(inputs | {"made": output.frames[0]})
        return output

    monkeypatch.setattr(WanVACEPipeline, "__call__", spy)
    out = tmp_path / "film.mp4"
    assert cli("rollout", *flags(pipeline), "--seconds", 0.9, "--out", out)["frames"] == 19
    assert imageio_ffmpeg.count_frames_and_secs(out)[0] == 19
    assert [call["num_frames"] for call in calls] == [9, 9, 5]
    masks = [[mask.getpixel((0, 0)) for mask in call["mask"]] for call in calls]
    assert masks == [[255] * 9, [0] + [255] * 8, [0] + [255] * 4]
    for earlier, later in pairwise(calls):
        assert later["video"][0] == earlier["made"][-1]
        assert later["reference_images"][0].getpixel((0, 0)) == (200, 30, 30)
    depth = np.asarray(calls[0]["video"][0])
    assert depth.shape == (32, 48, 3)
    assert (depth[..., 0] == depth[..., 2]).all()
    assert depth[-1].mean() > 100 > depth[0].mean()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--resolution", "50x32"], "multiple of 16"),
        (["--chunk-frames", 8], "4k + 1"),
        (["--reference", __file__], "PNG or JPEG"),
        (["--panels", "game"], "Leave out --panels"),
    ],
)
def test_bad_flags_are_explained(cli, pipeline, tmp_path, words, message):
    assert message in cli("rollout", *flags(pipeline), *words, "--out", tmp_path / "film.mp4")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flaw", ["pickle", "code", "class"])
def test_only_a_stock_pipeline_in_safetensors_is_loaded(cli, pipeline, tmp_path, flaw):
    copy = shutil.copytree(pipeline, tmp_path / "copy")
    changes = {"code": {"vae": ["mine", "Mine"]}, "class": {"_class_name": "WanPipeline"}}
    index = json.loads((copy / "model_index.json").read_text()) | changes.get(flaw, {})
    (copy / "model_index.json").write_text(json.dumps(index))
    if flaw == "pickle":
        AutoencoderKLWan.from_pretrained(pipeline / "vae").save_pretrained(
            copy / "vae", safe_serialization=False
        )
        next((copy / "vae").glob("*.safetensors")).unlink()
    message = cli("rollout", *flags(copy), "--out", tmp_path / "film.mp4")
    assert {"pickle": "safetensors", "code": "code of its own", "class": "WanPipeline"}[
        flaw
    ] in message
    assert cli.status == 2

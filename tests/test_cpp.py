"""The manual's C++, against real ncnn. scripts/check-ncnn-cpp builds that and runs this."""

import os
import re
import subprocess

import numpy as np
import pytest
from helpers import ROOT, photo, put
from runtimes import lively_model

from nas_mask.deploy.backends.ncnn import NcnnRuntime
from nas_mask.deploy.convert.ncnn_files import write_ncnn
from nas_mask.deploy.detector import Detector
from nas_mask.models.decoding import HEADS

NCNN = os.environ.get("NAS_MASK_NCNN_PREFIX")
pytestmark = pytest.mark.skipif(not NCNN, reason="needs libncnn; run scripts/check-ncnn-cpp")

MAIN = """
#include <iostream>
int main(int, char** files) {
    ncnn::Net net;
    if (net.load_param(files[1]) || net.load_model(files[2])) return 1;
    Model model;
    int width, height, levels, priors;
    std::cin >> width >> height >> model.width >> model.height >> model.head >> model.threshold
             >> model.max_detections >> model.voting >> levels >> priors;
    model.strides.resize(levels), model.priors.resize(priors);
    for (int& stride : model.strides) std::cin >> stride;
    for (auto& prior : model.priors) std::cin >> prior[0] >> prior[1];
    std::vector<unsigned char> rgb(width * height * 3);
    std::cin.ignore().read((char*)rgb.data(), rgb.size());
    for (Box b : detect(net, model, rgb.data(), width, height))
        printf("%f %f %f %f %f %d ", b.left, b.top, b.right, b.bottom, b.score, b.label);
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    code = re.search(r"```cpp\n(.*?)```", (ROOT / "docs/devices.md").read_text(), re.DOTALL)[1]
    source = put(tmp_path_factory.mktemp("cpp") / "main.cpp", code + MAIN)
    flags = ["-std=c++17", f"-I{NCNN}/include", f"-L{NCNN}/lib", "-lncnn", "-pthread"]
    subprocess.run(["g++", source, "-o", source.with_suffix(""), *flags], check=True)
    return source.with_suffix("")


@pytest.mark.parametrize("head", HEADS)
def test_the_manuals_cpp_gives_our_detections(head, program, tmp_path):
    model = lively_model(head=head, size="96x64", voting=head != "yolov4")
    param = tmp_path / "model.param"
    write_ncnn(model.network, param)
    detector, own = Detector(NcnnRuntime(param), model.signature), model.signature
    for width, height in [(1280, 720), (333, 801), (50, 40)]:
        # With noise, which one plain resize would turn into other pixels.
        noise = np.random.default_rng(0).integers(0, 128, (height, width, 3), np.uint8)
        image = photo(width, width, height) // 2 + noise
        scores = detector(image, 0.001).scores[:12]
        gap = 2 + np.argmax(scores[2:-1] / scores[3:])
        wanted = detector(image, threshold := float(scores[gap : gap + 2].mean()))
        terms = [width, height, *own.size, head, threshold, own.max_detections, int(own.voting)]
        terms += [len(own.strides), len(own.priors), *own.strides, *np.ravel(own.priors)]
        given = " ".join(map(str, terms)).encode() + b"\n" + image.tobytes()
        printed = subprocess.check_output([program, param, param.with_suffix(".bin")], input=given)
        got = np.array(printed.split(), float).reshape(-1, 6)
        assert len(got) == len(wanted.scores) >= 3
        for box, score, label in zip(*wanted, strict=True):
            twin = got[np.abs(got[:, :4] - box).max(axis=1).argmin()]
            assert twin[:4] == pytest.approx(box, abs=0.005 * max(width, height))
            assert (twin[4], twin[5]) == (pytest.approx(score, rel=0.03), label)

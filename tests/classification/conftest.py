import numpy as np
import pytest

from flstream.model import Model
from flstream.modelfile import write_model
from flstream_plugins.classification.dataset import read_examples
from flstream_plugins.classification.training.job import train
from flstream_plugins.classification.training.recipe import choose_recipe
from plain import write_classes


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    counts = dict.fromkeys(("bars", "dots", "rings"), 10)
    return write_classes(tmp_path_factory.mktemp("shapes"), counts, np.random.default_rng(0))


@pytest.fixture(scope="session")
def teach():
    """Train in this process, with a small codebook unless told otherwise."""

    def trained(folder, output=None, **flags):
        examples = read_examples(folder, flags.get("multi_label", False), ("train", ""))
        flags = {"name": "shape", "codebook": 16, "harden": False} | flags
        header, weights = train(examples, choose_recipe(None, flags, len(examples.paths)), [], folder)
        if output:
            write_model(output, header, weights)
        return Model(header, weights)

    return trained


@pytest.fixture(scope="session")
def shape_file(shapes, teach, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "shape.safetensors"
    teach(shapes, path)
    return path

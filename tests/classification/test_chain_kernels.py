import cv2
import numpy as np
import pytest

import plain
from flstream.buffers import lease
from flstream.errors import FlstreamError
from flstream.picture import ArrayPicture
from flstream.stage import create_stage
from flstream_plugins.classification.crop import Crop
from flstream_plugins.classification.evidence import evidence
from flstream_plugins.classification.linear import quantised
from flstream_plugins.classification.patches import Descriptors, grid_of
from flstream_plugins.classification.pooling import parse_pyramid
from flstream_plugins.classification.search import Codebook, Table, nearest
from flstream_plugins.classification.training import codebooks


def stage(name, arrays=None, **options):
    return create_stage(name, options, arrays or {})


def whole(image):
    return Crop(ArrayPicture(image), None, *image.shape[1::-1])


@pytest.fixture(scope="module")
def sift(street):
    return stage("sift").apply(whole(street[100:380, 200:560]))


@pytest.fixture(scope="module")
def small(street):
    full = stage("sift", step=5, bins=(3, 4)).apply(whole(street[150:215, 300:383]))
    return Descriptors(np.ascontiguousarray(full.values[:, 40:72]), full.grid)


def coder(name, values, **options):
    random = np.random.default_rng(0)
    words = codebooks.kmeans(values, 11, random)
    if name == "lcc":
        return stage(name, codebooks.fit_partitions(values, 6, 7, random), **options)
    return stage(
        name, codebooks.fit_mixture(values, words, 5) if name == "fisher" else {"words": words}, **options
    )


def test_the_grid_has_vlfeats_number_of_patches():
    assert sum(grid_of(640, 480, 4, (4, 6, 8)).counts) == 54_021


@pytest.mark.parametrize("seed", range(12))
def test_sift_and_hog_match_plain_ones_at_any_size(seed, street):
    rng = np.random.default_rng(seed)
    width, height = (1, 1) if seed == 0 else rng.integers(2, 110, 2)
    step, bins, root = int(rng.integers(1, 9)), rng.integers(2, 13, 2).tolist(), bool(seed % 3)
    name, across = ("sift", 4) if seed % 2 else ("hog", 3)
    crop = whole(street[170:, 290:][:height, :width])
    ours = stage(name, step=step, bins=bins, root=root).apply(crop).values
    luma = crop.picture.yuv[0]
    exact = np.vstack(
        [plain.gradient_descriptors(luma, step, size, across, seed % 2, root, 2) for size in bins]
    )
    assert not ours[:, exact.shape[1] :].any()
    errors = np.abs(ours[:, : exact.shape[1]] - exact)
    assert errors.max() < 2.5 and errors.mean() < 0.35


def test_the_widest_cells_do_not_overflow_on_the_strongest_edges():
    image = np.repeat(np.tile(np.uint8([0, 255]), 6), 40)[None].repeat(150, 0)
    ours = stage("hog", step=64, bins=(32,)).apply(whole(image)).values
    exact = plain.gradient_descriptors(ArrayPicture(image).yuv[0], 64, 32, 3, False, True, 2)
    assert np.abs(ours[:, :72] - exact).max() < 1.5


def test_colour_is_added_to_earlier_features(street):
    crop, colour = whole(street[150:210, 300:371]), stage("colour", bins=(5,), weight=1)
    first = stage("hog", bins=(5,)).apply(crop)
    both = colour.apply(crop, first).values
    assert np.array_equal(both[:, :80], first.values)
    pixels = np.dstack([crop.plane(n) - 128.0 for n in range(3)] + [np.ones((60, 71))])
    sums = plain.patches(np.dstack([pixels, pixels**2]), 4, 5, 2)
    means, squares = np.split(sums / sums[..., 3:4], 2, 2)
    exact = np.dstack([means, np.sqrt(np.maximum(squares - means**2, 0))]) * colour.GAINS
    assert np.abs(both[:, 80:] - exact.reshape(len(both), -1)).max() < 0.6
    with pytest.raises(FlstreamError, match="same step and bins"):
        stage("colour", bins=(4,)).apply(crop, first)


def test_pca_is_the_rounded_affine_map_and_decorrelates(sift):
    arrays = codebooks.fit_pca(sift.values, 32, 0, True)
    ours = stage("pca", arrays, position=100).apply(sift).values
    exact = (sift.values @ arrays["projection"].T.astype(float) + arrays["offsets"]) / 4096
    assert np.abs(ours[:, :29] - exact[:, :29].clip(-127, 127)).max() <= 0.5
    assert np.abs(ours[:, 29:31] - (200 * sift.grid.centres - 100)).max() <= 0.501
    assert np.abs(np.corrcoef(ours[:, :29].T) - np.eye(29)).max() < 0.05


@pytest.mark.parametrize("seed", range(10))
def test_search_finds_the_nearest_candidates(seed):
    rng = np.random.default_rng(seed)
    count, length, size = rng.integers(1, 90), 16 * rng.integers(1, 10), rng.integers(1, 40)
    values, words = (
        rng.integers(-128, 128, (count, length), np.int8),
        rng.integers(-128, 128, (50, length), np.int8),
    )
    lists = np.array([rng.permutation(50)[:size] for _ in range(5)], np.int32)
    groups, wanted = rng.integers(0, 4, count, np.int32), int(min(size, rng.integers(1, 7)))
    found, distances = nearest(values, Table.of(words, lists), wanted, groups)
    exact = plain.squared_distances(values, words)
    assert all(
        set(own) <= set(lists[group]) and len(set(own)) == wanted
        for own, group in zip(found, groups, strict=True)
    )
    best = np.sort(np.take_along_axis(exact, lists[groups], 1))[:, :wanted]
    assert np.allclose(np.take_along_axis(exact, found, 1), best, 1e-5) and np.allclose(distances, best, 1e-5)


def test_the_gate_finds_nearly_all_of_the_nearest_words_of_unseen_patches(sift, rng):
    known, unseen = sift.values[::2].copy(), sift.values[1::2].copy()
    arrays = {"words": codebooks.kmeans(known, 512, rng)}
    arrays |= codebooks.fit_gate(known, arrays["words"], 5, 3, rng)
    quick, exact = (Codebook.read(arrays, exact).search(unseen, 5)[0] for exact in (False, True))
    assert arrays["shortlists"].shape[1] < 80
    assert (quick[:, :, None] == exact[:, None]).sum() > 0.9 * exact.size


def test_kmeans_and_em_recover_clusters(rng):
    centres, spreads = rng.integers(-80, 80, (3, 16)), np.array([2, 5, 9])
    which = rng.choice(3, 6000, p=[0.2, 0.3, 0.5])
    values = np.rint(centres[which] + rng.normal(size=(6000, 16)) * spreads[which, None]).astype(np.int8)
    mixture = codebooks.fit_mixture(values, (centres + 10).astype(np.int8), 3)
    assert np.abs(mixture["means"] - centres).max() < 1
    assert np.allclose(mixture["priors"], [0.2, 0.3, 0.5], atol=0.03)
    assert np.allclose(mixture["deviations"].mean(1), np.hypot(spreads, 2.3), rtol=0.1)
    for words in (
        codebooks.kmeans(values, 12, rng),
        codebooks.hierarchical_kmeans(values, 12, rng)["leaves"],
    ):
        assert plain.squared_distances(values, words.reshape(12, 16)).min(1).mean() < 16 * 60


@pytest.mark.parametrize(("name", "neighbours"), [("llc", 1), ("llc", 5), ("llc", 16), ("lcc", 4)])
def test_local_weights_match_constrained_least_squares(name, neighbours, small):
    made = coder(name, small.values, neighbours=neighbours)
    codes = made.apply(small)
    words = made.codebook.words.pairs.view(np.int16)
    assert np.allclose(codes.weights, plain.llc_weights(small.values, words[codes.words], 0.01), atol=2e-3)
    if name == "lcc":
        assert (codes.words // 7 == made.codebook.leaves(small.values)[:, None]).all()


@pytest.mark.parametrize("temperature", [1, 4])
def test_posteriors_match_the_whole_mixture(temperature, small, rng):
    arrays = codebooks.fit_mixture(small.values, codebooks.kmeans(small.values, 11, rng), 5)
    codes = stage("fisher", arrays, neighbours=11, temperature=temperature).apply(small)
    exact = plain.posteriors(
        small.values, arrays["means"], arrays["deviations"], arrays["priors"], temperature
    )
    assert np.abs(codes.weights - np.take_along_axis(exact, codes.words, 1)).max() < 2e-3


@pytest.mark.parametrize("pooling", ["average", "max", "density"])
@pytest.mark.parametrize("name", ["vq", "llc", "lcc", "sv", "fisher"])
def test_every_coder_pools_as_its_dense_codes_do_and_is_explained(name, pooling, small, rng):
    codes = coder(name, small.values).apply(small)
    for text, power, intra in (("1x1,2x2,3x1", 0.5, False), ("1-2-4", 1, True), ("20x1", 0.7, True)):
        pyramid = stage("pyramid", pyramid=text, pooling=pooling, power=power, intra=intra)
        ours, exact = pyramid.apply(codes), plain.pooled(codes, parse_pyramid(text), pooling, power, intra)
        assert np.abs(ours[:, : exact.shape[1]] - exact).max() < 2e-3 and not ours[:, exact.shape[1] :].any()
    terms = (ours * rng.normal(size=ours.shape)).astype(np.float32)
    assert evidence(codes, pyramid, terms).sum() == pytest.approx(terms.sum(), abs=0.02)


def test_int8_weights_score_as_floats_do(rng):
    weights, pooled = rng.normal(size=(3, 5, 400)), rng.normal(size=(3, 400)).astype(np.float32) / 20
    values, scales = quantised(weights)
    linear = stage(
        "linear",
        {
            "weights": values,
            "scales": scales,
            "biases": np.arange(5, dtype=np.float32),
            "usual": values[:, 0],
            "usual_scales": scales[:, 0],
        },
    )
    assert np.allclose(
        linear.logits(pooled), np.einsum("nw,ncw->c", pooled, weights) + np.arange(5), atol=0.05
    )
    with pytest.raises(FlstreamError, match="pooled values"):
        linear.logits(pooled[:2])


def test_a_crop_is_the_box_at_the_models_size(street):
    cropper, picture = stage("crop", max_side=100, min_side=80), ArrayPicture(street)
    crop = cropper.crop(picture, (100, 50, 300, 150))
    exact = cv2.resize(picture.yuv[0][50:150, 100:300], (100, 50), interpolation=cv2.INTER_AREA)
    assert np.abs(crop.plane(0) - exact.astype(int)).mean() < 1
    for box in ((-50, -50, 10, 30), (9000, 9000, 9001, 9002), (5, 5, 5, 5)):
        crop = cropper.crop(picture, box)
        assert max(crop.plane(2).shape) == 80


def test_leased_memory_is_reused_only_once_every_view_is_gone():
    first = lease((7_000_003,), np.uint8)
    address, part = first.ctypes.data, first[5:]
    del first
    second = lease((7_000_003,), np.uint8)
    assert second.ctypes.data != address
    del part
    assert lease((7_000_003,), np.uint8).ctypes.data == address

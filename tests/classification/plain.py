"""The classification kernels in plain numpy, and pictures to learn from."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter


def tent_means(votes, xs, ys, radius):
    """(len(ys), len(xs), lanes), with nothing outside the picture."""
    down, across = (
        np.maximum(radius - np.abs(np.arange(side) - np.asarray(centres)[:, None]), 0) / radius**2
        for centres, side in zip((ys, xs), votes.shape, strict=False)
    )
    return np.einsum("ry,cx,yxl->rcl", down, across, votes, optimize=True)


def orientation_votes(luma, sigma, signed):
    """Each gradient as a sum of its two nearest directions, by the law of sines."""
    smooth = gaussian_filter(luma.astype(float), sigma, mode="nearest", radius=int(np.ceil(2.5 * sigma)))
    gy, gx = (slope[1:-1, 1:-1] for slope in np.gradient(np.pad(smooth, 1, "edge")))
    period = (2 if signed else 1) * np.pi
    gap = period / 8
    apart = np.abs((np.arctan2(gy, gx)[..., None] - gap * np.arange(8) + period / 2) % period - period / 2)
    return np.hypot(gx, gy)[..., None] * np.sin(np.maximum(gap - apart, 0)) / np.sin(gap)


def patches(votes, step, size, across):
    """(N, across * across, lanes)."""
    radius = round(4 * size / across)
    offsets = (3 * size - (across - 1) * radius) // 2 + radius * np.arange(across)
    height, width = votes.shape[:2]
    cells = tent_means(votes, range(width), range(height), radius)
    ys, xs = (range(0, side - 3 * size, step) or [(side - 1 - 3 * size) // 2] for side in (height, width))
    return np.array(
        [
            cells[np.ix_(np.clip(y + offsets, 0, height - 1), np.clip(x + offsets, 0, width - 1))]
            for y in ys
            for x in xs
        ]
    ).reshape(-1, across**2, votes.shape[2])


def gradient_descriptors(luma, step, size, across, signed, root, contrast):
    side = np.exp(-2 * ((np.arange(across) + 0.5) / across - 0.5) ** 2)
    window = np.outer(side, side).reshape(-1, 1) / np.mean(side**2)
    raw = patches(orientation_votes(luma, size / 6, signed), step, size, across) * window
    raw = raw.reshape(len(raw), -1)
    length = np.linalg.norm(raw, axis=1, keepdims=True)
    clipped = np.minimum(raw, 0.2 * length) ** (0.5 if root else 1)
    fade = length / np.hypot(length, contrast * across / 8**0.5)
    return np.minimum(255 * fade * clipped / (np.linalg.norm(clipped, axis=1, keepdims=True) + 1e-9), 127)


def squared_distances(values, words):
    return ((values[:, None].astype(int) - words) ** 2).sum(2)


def llc_weights(values, neighbours, ridge):
    shifted = neighbours.astype(float) - values[:, None]
    local = shifted @ shifted.swapaxes(1, 2)
    local += ridge * (np.trace(local, axis1=1, axis2=2) + 1)[:, None, None] * np.eye(local.shape[1])
    weights = np.linalg.solve(local, np.ones((*local.shape[:2], 1)))[..., 0]
    return weights / weights.sum(1, keepdims=True)


def posteriors(values, means, deviations, priors, temperature):
    z = (values[:, None] - means) / deviations
    logs = (np.log(priors) - np.log(deviations).sum(1) - (z**2).sum(2) / 2) / temperature
    logs -= logs.max(1, keepdims=True)
    shares = np.exp(logs) * (logs > -3)
    return shares / shares.sum(1, keepdims=True)


def pooled(codes, levels, pooling, power, intra):
    values, basis = codes.descriptors.values, codes.basis
    dense = np.zeros((len(values), basis.words))
    np.put_along_axis(dense, codes.words.astype(int), codes.weights, 1)
    z = (values[:, None, : basis.means.shape[1]] - basis.means) * basis.scales
    moments = np.concatenate([z, z * z - 1][: max(basis.order, 1)], 2) * dense[..., None]
    rows = np.c_[moments.reshape(len(values), -1), dense] * basis.gains
    x, y = codes.descriptors.grid.centres.T
    cells = []
    for down, across in levels:
        for cell in range(down * across):
            inside = (y * down).astype(int) * across + (x * across).astype(int) == cell
            own = rows[inside].max(0, initial=0) if pooling == "max" else rows[inside].sum(0)
            if pooling == "density":
                mass = (
                    np.abs(dense[inside]).sum(0).reshape(-1, basis.partition).sum(1).repeat(basis.partition)
                )
                own /= np.sqrt(np.r_[mass.repeat(moments.shape[2]), mass] + 1)
            own = np.sign(own) * np.abs(own) ** power
            if intra and basis.order:
                runs = own[: -basis.words].reshape(-1, basis.means.shape[1])
                mean = own @ own / len(runs) + 1e-30
                runs /= np.sqrt((runs**2).sum(1, keepdims=True) + 0.1 * mean)
                own[-basis.words :] /= np.sqrt(1.1 * mean)
            cells.append(own / (np.linalg.norm(own) + 1e-30))
    return np.array(cells)


def drawing(shapes, rng, size=(96, 80)):
    """Blotches, with `bars` at the left, `rings` at the right or `dots` in the middle."""
    width, height = size
    image = cv2.resize(rng.integers(90, 160, (6, 6, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC)
    ink, (dx, dy) = (int(rng.integers(0, 40)),) * 3, rng.integers(-3, 4, 2).tolist()
    for n in range(4):
        if "bars" in shapes:
            row = height * (n + 2) // 7 + dy
            cv2.line(image, (4 + dx, row), (width // 3 + dx, row), ink, 3)
        if "rings" in shapes:
            cv2.circle(image, (width * 4 // 5 + dx, height // 2 + dy), 3 + 5 * n, ink, 2)
        if "dots" in shapes:
            cv2.circle(image, (width // 2 + dx, height * (n + 1) // 5 + dy), 4, ink, -1)
    return cv2.add(image, rng.integers(0, 6, image.shape, np.uint8))


def write_classes(folder, counts, rng):
    for name, count in counts.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            cv2.imwrite(str(folder / name / f"{number}.png"), drawing(name, rng))
    return folder
